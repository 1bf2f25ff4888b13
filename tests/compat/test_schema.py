"""A release's rdv.proto is a subset of today's."""

import subprocess

import pytest
from versions import AGAINST_RELEASES, TODAY

pytestmark = AGAINST_RELEASES


def schema_of(version):
    return (version.source / "proto/rdv/v1/rdv.proto").read_text()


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
            for field in message.field:
                oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else ""
                yield f"{name}.{field.name} = {field.number}: {field.label} {field.type} {field.type_name} {oneof}"
            yield from of_scope(name, message.nested_type, message.enum_type)

    calls = {f"{file.package}.{service.name} {method}" for service in file.service for method in service.method}
    return calls | set(of_scope(file.package, file.message_type, file.enum_type))


def lost(old, new, folder):
    return sorted(facts_of(old, folder) - facts_of(new, folder))


def test_todays_schema_only_adds(release, tmp_path):
    assert not lost(schema_of(release), schema_of(TODAY), tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("bool take = 3;", "", "Lookup.take"),
        ("bool take = 3;", "bool take = 99;", "Lookup.take"),
        ("bool take = 3;", "bool remove = 3;", "Lookup.take"),
        ("bool take = 3;", "string take = 3;", "Lookup.take"),
        ("optional int64 index = 2;", "int64 index = 2;", "Job.index"),
        ("PEER_GONE = 10;", "PEER_GONE = 99;", "Error.Code.PEER_GONE"),
        ("returns (stream Downstream)", "returns (Downstream)", "Attach"),
    ],
)
def test_a_change_is_noticed(release, tmp_path, old, new, named):
    [fact] = lost(schema_of(release), schema_of(release).replace(old, new), tmp_path)
    assert named in fact
