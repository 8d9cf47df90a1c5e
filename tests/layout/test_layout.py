import random
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from hotfold.layout.blocks import order_blocks
from hotfold.layout.cache_score import cache_score
from hotfold.layout.chains import Edge
from hotfold.layout.functions import order_functions
from hotfold.layout.splits import Surroundings, random_cuts, warm_cut


@st.composite
def graphs(draw):
    sizes = draw(st.lists(st.integers(0, 300), min_size=1, max_size=30))
    node = st.integers(0, len(sizes) - 1)
    edges = draw(st.lists(st.tuples(node, node, st.integers(0, 10**9)), max_size=60))
    return sizes, [sum(count for *ends, count in edges if each in ends) for each in range(len(sizes))], edges


@given(graphs())
def test_blocks_are_permuted_with_the_entry_first_and_the_cold_last(graph):
    sizes, counts, edges = graph
    order = order_blocks(sizes, counts, edges)
    assert order[0] == 0 and sorted(order) == list(range(len(sizes)))
    is_cold = [not counts[block] for block in order[1:]]
    assert is_cold == sorted(is_cold)


@given(st.permutations(range(1, 20)))
def test_a_shuffled_path_is_straightened(path):
    path = [0, *path]
    assert order_blocks([10] * 20, [5] * 20, [(*pair, 5) for pair in pairwise(path)]) == path


def test_the_compilers_order_stays_where_counts_tie():
    assert order_blocks([9] * 3, [10, 5, 5], [(0, 2, 5), (0, 1, 5)]) == [0, 1, 2]
    assert order_blocks([9] * 3, [10, 4, 6], [(0, 2, 6), (0, 1, 4)]) == [0, 2, 1]


@given(graphs())
def test_functions_are_permuted(graph):
    sizes, counts, edges = graph
    assert sorted(order_functions(sizes, counts, [Edge(*edge) for edge in edges])) == list(range(len(sizes)))


def test_hot_pairs_of_functions_come_first_and_together():
    order = order_functions([500] * 5, [1, 900, 2, 3, 900], [Edge(4, 1, 900, 490), Edge(0, 3, 1, 490)])
    assert order[:2] == [4, 1] and order.index(3) == order.index(0) + 1


@given(st.integers(0, 40), st.booleans(), st.integers())
def test_random_cuts_leave_no_fragment_empty(blocks, several, seed):
    cuts = random_cuts(blocks, several, random.Random(seed))
    assert cuts == sorted(set(cuts)) and all(0 < cut < blocks for cut in cuts)
    assert bool(cuts) == (blocks > 1) and (several or len(cuts) <= 1)


def test_rare_blocks_turn_warm_only_if_calls_pass_over_them():
    edges = [(0, 1, 1000), (0, 2, 1), (2, 1, 1)]
    assert warm_cut([20, 20, 400], edges, [], Surroundings(0, 100_000, 0.0)) == 3
    assert warm_cut([20, 20, 400], edges, [], Surroundings(0, 100_000, 1.0)) == 2


def test_the_cache_score_halves_backward_edges_and_ends_at_256_bytes():
    assert cache_score([(0, 32, 32, 32, 100)]) == 75 == 2 * cache_score([(32, 32, 0, 32, 100)])
    assert cache_score([(0, 32, 300, 32, 100), (0, 32, 0, 32, 100)]) == 0
