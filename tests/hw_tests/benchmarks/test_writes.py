import os

from hw_tests.benchmarks.writes import on_a_card, written_mb
from tests.support import needs


def test_the_card_counts_what_is_written_to_the_units_folder_and_nothing_else(tmp_path):
    needs.root()
    needs.program("mkfs.ext4")
    unit = tmp_path / "unit"
    unit.mkdir()
    with on_a_card(unit) as card:
        before = written_mb(card)
        (unit / "inside").write_bytes(os.urandom(3_000_000))
        (tmp_path / "outside").write_bytes(os.urandom(3_000_000))
        assert 3 <= written_mb(card) - before < 3.3
