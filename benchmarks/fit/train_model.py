"""Train the model that turns samples into counts, and write its weights into the package."""

import argparse
from typing import NamedTuple

import numpy as np
import torch
from teachers import TEACHERS, recordings

from hotfold.binary.arch.kinds import Trait
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.program import Program
from hotfold.binary.recover import recover_with_listing
from hotfold.binary.weights.attached import Weights
from hotfold.binary.weights.foreign import read_foreign
from hotfold.binary.weights.samples import model
from hotfold.binary.weights.samples.features import Evidence, features_of
from hotfold.binary.weights.samples.inference import evidence_of, samples_by_part
from hotfold.binary.weights.samples.outcomes import outcomes_of
from hotfold.binary.weights.samples.sketch import NONE, Sketch, joined, sketch_of
from hotfold.profile.storage import read_profile
from hotfold.support.progress import silent

WIDTH, BATCH_BLOCKS, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 32, 1500, 3e-3, 0.2, 0.05
SAMPLES_PER_BLOCK = 0.3, 30  # The range to which a recording is thinned, if it has that many.
SIMULATED_SHARE, PLAIN_SHARE, HINTED_SHARE = 0.3, 0.5, 0.7
EVEN_SHARE = (
    0.3  # Of the simulated recordings. All their samples follow the counts, as those of retired instructions do.
)
# Colder functions are mostly left out of a pass, since their loss is small.
LEAST_HEAT = 0.15


class Lesson(NamedTuple):
    sketch: Sketch
    evidence: Evidence
    runs: np.ndarray
    """As counted, in the unit of the model."""
    taken: np.ndarray


class Rows(torch.Tensor):
    """A tensor that picks rows as numpy's arrays do, so that the product's own `outputs` can be trained."""

    def take(self, rows, axis):
        return self.index_select(axis, rows)


def lesson_from(file, counts, samples):
    program, weights = Program.open(file), Weights(read_profile(counts))
    observed = read_foreign(samples, program).observed
    sampled = samples_by_part(program, observed.samples)
    sketches, runs, taken = [], [], []
    for part in (part for part in program.functions() if part.start in sampled):
        try:
            recovered = recover_with_listing(program, part)
        except Declined:
            continue
        weights.attach(recovered.function)
        sketches.append(sketch_of(program, recovered))
        for node in recovered.function.graph()[0]:
            runs.append(node.count)
            taken.append(node.counts[0] / sum(node.counts) if any(node.counts) else 0)
    sketch, runs = joined(sketches), np.array(runs, float)
    evidence = evidence_of(sketch, observed.samples, outcomes_of(program, observed.snapshots, silent))
    scale = evidence.at_instructions(sketch).sum() / (runs @ sketch.by_block(None))
    return Lesson(sketch, evidence, scale * runs, np.array(taken))


def thinned(lesson, share, random):
    addresses, samples, outcomes = lesson.evidence
    kept = (random.binomial(each.astype(int), share) for each in (samples, outcomes))
    return lesson._replace(evidence=Evidence(addresses, *kept), runs=share * lesson.runs)


def simulated(lesson, share, random):
    """Samples as an Intel CPU places them: none on a branch that is fused, and many where a block starts.

    The means are those of cc1plus on a Xeon of family 6, model 207.
    """
    sketch, runs = lesson.sketch, share * lesson.runs
    owners, traits = sketch.instructions["block"], sketch.instructions["trait"]
    is_first, is_branch = sketch.positions()[0] == 0, traits == Trait.BRANCH
    is_waiting = ~is_first & (np.roll(traits, 1) == Trait.LOAD)
    is_entry = np.isin(owners, sketch.entries) & is_first
    means = np.select([is_entry, is_first, is_waiting, is_branch], [3.0, 1.2, 2.4, 0.0], 0.5)
    # In one function in four, time is spread more evenly, as where all of it stays in the caches.
    spread = 0.3 if random.random() < EVEN_SHARE else 4
    noise = np.minimum(spread * random.random(len(runs)) + 0.05, 1)[sketch.blocks["entry"]]
    shapes = np.select([is_first, is_waiting], [1.0, 0.6], 0.45) / noise[owners] ** 2
    of_block, of_function = random.lognormal(0, 0.4 * noise), random.lognormal(0, 0.4, len(runs))
    coldness = (1 + runs / np.median(runs[runs > 0]) / 100) ** (-0.25 * noise)
    expected = (means ** noise[owners]) * random.gamma(shapes) / shapes
    expected *= random.lognormal(0, 0.8 * noise[owners] * (is_first | is_waiting))
    expected *= (runs * coldness * of_block * of_function[sketch.blocks["entry"]])[owners]
    hits = random.poisson(expected * runs[owners].sum() / expected.sum())
    addresses, which = np.unique(sketch.instructions["address"], return_inverse=True)
    seen = random.binomial(sketch.by_block(hits).astype(int), random.beta(0.5, 0.7, len(runs)))
    seen *= sketch.blocks["taken"] != NONE
    taken = random.binomial(seen, lesson.taken)
    return lesson._replace(
        evidence=Evidence(addresses, np.bincount(which, hits), np.array([taken, seen - taken])), runs=runs
    )


def varied(lesson, random):
    share = np.exp(random.uniform(*np.log(SAMPLES_PER_BLOCK))) * len(lesson.runs) / lesson.evidence.samples.sum()
    is_simulated = random.random() < SIMULATED_SHARE
    lesson = simulated(lesson, share, random) if is_simulated else thinned(lesson, min(share, 1), random)
    return (
        lesson._replace(evidence=lesson.evidence._replace(outcomes=None)) if random.random() < PLAIN_SHARE else lesson
    )


def as_arrays(weights, dtype=np.float32):
    return {name: each.detach().numpy().astype(dtype) for name, each in weights.items()}


def batches(lesson, weights, random):
    """Of whole functions. Their hints come from the `weights` so far, if any."""
    features, entries = features_of(lesson.sketch, lesson.evidence), lesson.sketch.entries
    if weights and random.random() < HINTED_SHARE:
        features = model.with_hints(as_arrays(weights), lesson.sketch, features, lesson.evidence.outcomes)
    else:
        features = model.without_hints(features)
    wanted, sizes = lesson.runs**model.POWER, np.diff(entries, append=len(lesson.runs))
    heat, samples = (np.add.reduceat(each, entries) for each in (wanted, features.samples))
    chosen = random.permutation(np.flatnonzero((samples > 0) & (LEAST_HEAT * random.random(len(sizes)) < heat / sizes)))
    values = np.ascontiguousarray(features.values)
    for group in np.split(chosen, np.flatnonzero(np.diff(sizes[chosen].cumsum() // BATCH_BLOCKS)) + 1):
        shifts = np.repeat(entries[group] - sizes[group].cumsum() + sizes[group], sizes[group])
        rows = np.arange(len(shifts)) + shifts
        inputs = model.inputs_for(values[rows], features.neighbours[rows] - shifts[:, None])
        answers = wanted[rows], lesson.taken[rows], lesson.sketch.blocks["taken"][rows] != NONE
        yield *map(torch.from_numpy, inputs), *(torch.tensor(each, dtype=torch.float32) for each in answers)


def first_weights(values, heard):
    shapes = {"start": (values.shape[1], WIDTH), "end": (WIDTH, 2)}
    shapes |= {f"round{number}": (len(heard) // len(values) * WIDTH, WIDTH) for number in range(model.LAYERS)}
    weights = {}
    for name, (inputs, outputs) in shapes.items():
        weights[f"{name}.in"] = torch.randn(inputs, 2 * WIDTH) / (2 * inputs) ** 0.5
        weights[f"{name}.bias"] = torch.zeros(2 * WIDTH)
        weights[f"{name}.out"] = torch.randn(2 * WIDTH, outputs) * (0.1 if name == "start" else 0.02)
    return {name: each.requires_grad_() for name, each in weights.items()}


def loss_of(weights, values, heard, wanted, taken, is_branch):
    """Poisson's for the runs, and the cross entropy of each branch. The hottest blocks are kept from ruling both."""
    dropped = torch.cat([values[:, :1], torch.nn.functional.dropout(values[:, 1:], DROPOUT)], 1)
    logarithms, odds = (each[:-1] for each in model.outputs(weights, dropped.as_subclass(Rows), heard))
    of_runs = logarithms.exp() - wanted * logarithms - wanted + torch.xlogy(wanted, wanted)
    of_branches = torch.nn.functional.binary_cross_entropy_with_logits(odds, taken, reduction="none")
    return ((of_runs + 2 * wanted * is_branch * of_branches) / (1 + wanted / 10).sqrt()).sum() / 100


def trained(lessons, passes):
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    weights = first_weights(*next(batches(lessons[0], None, random))[:2])
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=WEIGHT_DECAY, fused=True)
    for number in range(passes):
        steps = [batch for lesson in lessons for batch in batches(varied(lesson, random), weights, random)]
        total = 0
        for step, position in enumerate(random.permutation(len(steps))):
            done = (number + step / len(steps)) / passes
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(0.01 + 50 * done, 1 - done)
            optimizer.zero_grad()
            (loss := loss_of(weights, *steps[position])).backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.step()
            total += loss.item()
        print(f"Pass {number + 1} of {passes}: {len(steps)} steps, mean loss {total / len(steps):.2f}", flush=True)
    return as_arrays(weights, np.float16)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=40)
    passes = parser.parse_args().passes
    lessons = [lesson_from(*recordings(name)) for name in TEACHERS]
    np.savez_compressed(str(model.WEIGHTS), **trained(lessons, passes))


if __name__ == "__main__":
    main()
