import numpy as np

from experiments.studies import opening_schemes
from tests.support import planning, traffic


def test_the_greedy_rule_merges_the_quietest_neighbors_within_its_limit():
    plan = planning.make_plan()
    # The counts of A, B and C in two intervals of 50 minutes.
    counts = np.repeat([[4, 3, 2], [2, 2, 2]], 50, axis=0)
    occupancy = counts @ plan.airspace.diagram.groups.T
    scheme = opening_schemes.plan_greedily(plan, occupancy, max_count=7, duration_min=50)
    assert scheme.rows["sector"].tolist() == ["A", "B+C", "A+B+C"]
    score = opening_schemes.score_scheme(scheme, traffic.T0_S + 20 * 60, traffic.T0_S + 80 * 60)
    assert (score["position-hours"], score["reconfigurations"]) == (1.5, 1)
