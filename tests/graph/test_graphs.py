"""Dominators and loops against their definitions, on random graphs."""

from hypothesis import given
from hypothesis import strategies as st

from hotfold.graph.dominators import NO_NODE, dominators, post_dominators
from hotfold.graph.loops import natural_loops
from hotfold.graph.order import postorder, reverse_edges, reverse_postorder

graphs = st.integers(1, 14).flatmap(
    lambda size: st.lists(st.lists(st.integers(0, size - 1), max_size=3), min_size=size, max_size=size)
)


def reached(graph, start, avoiding=None):
    if start == avoiding:
        return set()
    return set(postorder([[target for target in targets if target != avoiding] for targets in graph], start))


@given(graphs)
def test_a_dominator_lies_on_every_path(graph):
    tree = dominators(graph)
    live = reached(graph, 0)
    for above in range(len(graph)):
        cut_off = live - reached(graph, 0, avoiding=above)
        assert {node for node in range(len(graph)) if tree.dominates(above, node)} == cut_off


@given(graphs)
def test_a_post_dominator_lies_on_every_way_out(graph):
    tree = post_dominators(graph)
    assert all(tree.parent[node] != NO_NODE for node in range(len(graph)))
    exits = {node for node, targets in enumerate(graph) if not targets}
    for node in range(len(graph)):
        if all(reached(graph, later) & exits for later in reached(graph, node)):
            for other in range(len(graph)):
                assert tree.dominates(other, node) == (not reached(graph, node, avoiding=other) & exits)


@given(graphs)
def test_a_loop_is_what_reaches_a_latch_without_passing_the_header(graph):
    tree = dominators(graph)
    forest = natural_loops(graph, tree)
    backward = reverse_edges(graph)
    expected = {}
    for latch, targets in enumerate(graph):
        for header in targets:
            if tree.dominates(header, latch):
                expected.setdefault(header, {header}).update(reached(backward, latch, header) & reached(graph, 0))
    assert {loop.header: set(loop.nodes()) for loop in forest.loops} == expected
    for node in range(len(graph)):
        around = {header for header, body in expected.items() if node in body}
        assert {loop.header for loop in forest.loops if forest.contains(loop, node)} == around
        assert forest.depth(node) == len(around)


def test_a_very_deep_graph_needs_no_recursion():
    size = 20_000
    chain = [[node + 1, 0] for node in range(size - 1)] + [[]]
    tree = dominators(chain)
    assert tree.parent == [NO_NODE, *range(size - 1)]
    assert reverse_postorder(chain) == list(range(size))
    assert [len(loop.nodes()) for loop in natural_loops(chain, tree).loops] == [size - 1]
