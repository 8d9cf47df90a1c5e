"""`bench --server`."""

import json
import subprocess

import pytest

import hotfold
from hotfold.measure import patience
from hotfold.report.comparison import compared


def bench_server(burners, server="{} serve", load=None, **options):
    options = {"ready": f"{burners[0]} ready", "rounds": 2, **options}
    return hotfold.bench(*burners, load or [burners[0], "ask"], server=server, **options)


def is_serving(burners):
    return subprocess.call([burners[0], "ready"]) == 0


def test_only_the_servers_time_under_the_load_counts(burners, cli):
    words = "--server", "{} serve", "--ready", f"{burners[0]} ready", "--rounds", 2, "--json", "--", burners[0], "ask"
    result = json.loads(cli("bench", *burners, *words).stdout)
    assert result["server_cpu"]["seconds"] == pytest.approx([0.06, 0.02], abs=0.012)
    assert result["speedup"] == result["server_cpu"]["speedup"] and result["outputs"] == "same"
    assert result["load_elapsed"]["seconds"][0] > 0.14 and result["load_elapsed"]["seconds"][1] > 0.1
    assert not is_serving(burners)


def test_the_time_of_children_that_ended_counts_and_no_placeholder_is_needed(burners):
    result = bench_server(burners, f"{burners[0]} fork")
    assert result.seconds == pytest.approx([0.06, 0.02], abs=0.021) and result.seconds[0] > result.seconds[1]
    assert "The load's elapsed time" in "".join(compared(result, "A", "B"))
    assert "in steps of 10 ms" in result.notes[0]


def test_the_load_gets_the_input_and_its_files_are_compared(burners, tmp_path):
    (tmp_path / "requests").write_text("one\n")
    result = bench_server(burners, load=["sh", "-c", "cat > got"], stdin="requests", check_files="got")
    assert result.files == {"got": "same"} and (tmp_path / "got").read_text() == "one\n"


def test_a_load_does_not_wait_for_a_silent_pipe(burners, open_pipe):
    assert "taken to have ended" in bench_server(burners, load=["cat"], timeout=30).notes[0]


def test_a_check_that_passes_on_what_a_server_left_behind_is_named(burners):
    assert "still passes" in bench_server(burners, ready="test -S socket", load=["true"]).notes[0]
    with pytest.raises(hotfold.HotfoldError, match=r"status 1.*still passes"):
        bench_server(burners, "{}; touch up; sleep 60", ready="test -e up", load=["mkdir", "once"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"server": "echo no port >&2; exit 3"}, r"ended with status 3 before it was ready \('no port'\)"),
        ({"server": "{} serve &", "ready": "false"}, "must stay in the foreground"),
        ({"ready": "false", "ready_timeout": 0.2}, "not ready within 0.2 s"),
        ({"ready": "true"}, "passes before the server is started"),
        ({"ready": "no-such-check"}, "Cannot run the --ready check"),
        ({"ready": "{} ready"}, "Only --server takes"),
        ({"load": ["{}", "ask"]}, "Only --server takes"),
        ({"ready": None}, "go together"),
        ({"load": ["false"]}, "The load on .* failed with status 1"),
        ({"load": ["sleep", "60"], "timeout": 0.2}, "did not end within 0.2 s"),
        (
            {"server": "echo $$ > id; exec {} serve", "load": ["sh", "-c", "kill $(cat id); sleep 60"]},
            "during the load",
        ),
    ],
)
def test_what_goes_wrong_is_named_and_leaves_no_server(burners, options, cause):
    with pytest.raises(hotfold.HotfoldError, match=cause):
        bench_server(burners, **options)
    assert not is_serving(burners)


def test_a_server_that_is_given_as_the_command_is_ended(burners, monkeypatch):
    monkeypatch.setattr(patience, "_IDLE_SECONDS", 0.4)
    with pytest.raises(hotfold.HotfoldError, match=r"only waited for connections.*--server"):
        hotfold.bench(*burners, ["{}", "serve"])
    assert not is_serving(burners)
