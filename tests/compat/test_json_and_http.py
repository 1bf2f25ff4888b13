"""In the same situation, today's JSON and HTTP routes have all that a release's had."""

import pytest
from observations import facts_in, json_and_http
from releases import on_releases

pytestmark = pytest.mark.ci


@on_releases
@pytest.mark.needs_hosts
def test_nothing_is_missing(cluster, release):
    assert {"status[].groups[gathering].missing = '0,2'", "rdv_names"} <= release.lines("json_and_http.txt")
    assert not release.lacking("json_and_http.txt", json_and_http(cluster, cluster.hosts(2), release.number))


def test_a_lost_or_changed_field_is_noticed():
    def lost(**group):
        standard = facts_in({"groups": [{"name": "g", "state": "failed", "ended_ms": 1, "min_jobs": None}]}, "")
        return standard - facts_in({"groups": [{"name": "g", **group}]}, "")

    assert not lost(state="failed", ended_ms=2, min_jobs=None, novel=1)
    assert lost(state="failed", ended_ms=2) == {".groups[g].min_jobs"}
    assert lost(state="FAILED", ended_ms=2, min_jobs=None) == {".groups[g].state = 'failed'"}
    assert lost(state="failed", ended_ms="2", min_jobs=None) == {".groups[g].ended_ms is int"}
