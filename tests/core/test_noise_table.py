import numpy as np
import torch
from scipy import stats

from injflow.core.noise_table import normal_rows

LIKE = torch.zeros(())


def test_the_table_is_splitmix64_through_the_normal_quantile():
    """The generator's published first outputs, from the seed 0."""
    outputs = np.array([0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F], float)
    expected = stats.norm.ppf((outputs / 2**64 + 0.5) % 1)
    np.testing.assert_allclose(normal_rows(torch.tensor(0), 3, LIKE), expected, atol=1e-5)


def test_rows_are_normal_white_and_unrelated():
    rows = normal_rows(2**59 + torch.arange(-32, 32), 40_000, LIKE)
    assert stats.kstest(rows[:8].flatten(), "norm").pvalue > 0.01 and rows.abs().max() < 6
    assert (torch.cat([rows[:, 1:], rows[:, :-1]]).corrcoef() - torch.eye(128)).abs().max() < 0.025


def test_a_row_may_be_longer_than_the_places_and_begins_as_a_short_one_does():
    long, short = (normal_rows(torch.tensor([7]), size, LIKE)[0] for size in (2**21 + 50, 50))
    assert torch.equal(long[:50], short) and not torch.equal(long[-50:], short)
