"""A release's rdv.proto is a subset of today's."""

import re
import subprocess

import pytest
from harness import SOURCE
from releases import RELEASES, on_releases

pytestmark = pytest.mark.ci

# Fields that only processes of an earlier release sent. They may go, if their numbers are never used again.
RETIRED = {"rdv.v1.EnterFence.queue"}


def facts_of(schema, folder):
    """All that a peer relies on, as a set of lines. Names count, because the local protocol is JSON."""
    descriptors = pytest.importorskip("google.protobuf.descriptor_pb2")
    (folder / "rdv.proto").write_text(schema)
    subprocess.run(["protoc", "--descriptor_set_out=schema", "rdv.proto"], cwd=folder, check=True)
    [file] = descriptors.FileDescriptorSet.FromString((folder / "schema").read_bytes()).file

    def of_scope(scope, messages, enums):
        for enum in enums:
            yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
        for message in messages:
            name = f"{scope}.{message.name}"
            yield name
            for span in message.reserved_range:
                yield from (f"{name} reserves {number}" for number in range(span.start, span.end))
            for field in message.field:
                oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else ""
                yield f"{name}.{field.name} = {field.number}: {field.label} {field.type} {field.type_name} {oneof}"
            yield from of_scope(name, message.nested_type, message.enum_type)

    calls = {f"{file.package}.{service.name} {method}" for service in file.service for method in service.method}
    return calls | set(of_scope(file.package, file.message_type, file.enum_type))


def lost(old, new, folder):
    kept = facts_of(new, folder)

    def is_retired(fact):
        field, _, rest = fact.partition(" = ")
        return field in RETIRED and f"{field.rpartition('.')[0]} reserves {rest.partition(':')[0]}" in kept

    return sorted(fact for fact in facts_of(old, folder) - kept if not is_retired(fact))


@on_releases
def test_todays_schema_only_adds(release, tmp_path):
    assert not lost(release.text("rdv.proto"), (SOURCE / "proto/rdv/v1/rdv.proto").read_text(), tmp_path)


def test_a_retired_field_may_go_only_if_its_number_is_reserved(tmp_path):
    schema = RELEASES[0].text("rdv.proto")
    field = re.search(r"bool queue = (\d+);", schema)
    assert not lost(schema, schema.replace(field[0], f"reserved {field[1]};"), tmp_path)
    [fact] = lost(schema, schema.replace(field[0], ""), tmp_path)
    assert "EnterFence.queue" in fact


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("bool take = 3;", "", "Lookup.take"),
        ("bool take = 3;", "reserved 3;", "Lookup.take"),
        ("bool take = 3;", "bool take = 99;", "Lookup.take"),
        ("bool take = 3;", "bool remove = 3;", "Lookup.take"),
        ("bool take = 3;", "string take = 3;", "Lookup.take"),
        ("optional int64 index = 2;", "int64 index = 2;", "Job.index"),
        ("PEER_GONE = 10;", "PEER_GONE = 99;", "Error.Code.PEER_GONE"),
        ("returns (stream Downstream)", "returns (Downstream)", "Attach"),
    ],
)
def test_a_change_is_noticed(tmp_path, old, new, named):
    schema = RELEASES[0].text("rdv.proto")
    [fact] = lost(schema, schema.replace(old, new), tmp_path)
    assert named in fact
