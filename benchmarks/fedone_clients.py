"""Does one client in each round need the fewest queries? FedOne on RoBERTa and film reviews.

    fedpob data instruction-induction --out DIR
    python benchmarks/fedone_clients.py DIR

It needs the `models` extra. See docs/results.md.

The model reads "PROMPT REVIEW It was <mask>." and its loss is the cross-entropy of the right
label word. Prompts are short, so the model can score every one on every review, once. The runs
then look their losses up. That pays for many seeds, and makes the expected test loss exact.
"""

import argparse
import copy
import json
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from tqdm import tqdm

from fedpob import Array, fedone, play_round, plots

MODEL = "FacebookAI/roberta-base"
LABEL_WORDS = {"negative": " terrible", "positive": " great"}
LENGTH = 2  # n, the tokens in a prompt
SIZE = 16  # V, the tokens in the vocabulary
SAMPLES = 5  # I. A query is one prompt on one mini-batch.
CLIENTS = 16
HELD = 10  # reviews of each client
BATCH = 4

KS = (1, 2, 4, 8)
ETAS = (0.3, 1, 3, 10, 30, 100, 300)
QUERIES = np.arange(0, 2001, 40)  # at which a run is measured; 40 is one round of eight clients
TUNING_SEEDS = range(1000, 1010)
SEEDS = range(40)


class Review(NamedTuple):
    text: str
    label: str


# ---- The model's losses ------------------------------------------------------------------------


def read_reviews(data: Path, part: str) -> list[Review]:
    file = data / "instruction-induction" / part / "sentiment.json"
    examples = json.loads(file.read_bytes())["examples"]
    return [Review(example["input"], example["output"]) for example in examples.values()]


def training_reviews(reviews: list[Review], test: list[Review]) -> list[Review]:
    """Short reviews, since they are cheap: first the negative half, then the positive half."""
    short = [review for review in reviews if 4 <= len(review.text.split()) <= 6]
    unseen = [review for review in dict.fromkeys(short) if review not in test]
    chosen = []
    for label in LABEL_WORDS:
        with_label = [review for review in unseen if review.label == label]
        chosen += with_label[: CLIENTS * HELD // 2]
    return chosen


def model_losses(prompts: list[str], reviews: list[Review]) -> Array:
    """The cross-entropy over the two label words, for each prompt and review."""
    import torch
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForMaskedLM.from_pretrained(MODEL).eval()
    head = copy.deepcopy(model.lm_head)  # it shares weights with the encoder, and stays float32
    encoder = model.roberta.to(torch.bfloat16)  # faster, on a CPU that has the type
    words = [tokenizer.encode(word, add_special_tokens=False)[0] for word in LABEL_WORDS.values()]

    columns = []
    for review in tqdm(reviews, unit="review"):
        texts = [f"{prompt} {review.text} It was {tokenizer.mask_token}." for prompt in prompts]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        with torch.inference_mode():
            states = encoder(**batch).last_hidden_state
            at_mask = states[batch["input_ids"] == tokenizer.mask_token_id]
            logits = head(at_mask.float())[:, words]
        right = list(LABEL_WORDS).index(review.label)
        columns.append(-logits.log_softmax(dim=1)[:, right].numpy())
    return np.array(columns, dtype=np.float64).T


def loss_tables(data: Path, kept: Path) -> tuple[list[str], Array, Array]:
    """The vocabulary, and the losses on the training and the test reviews. Computed only once."""
    reviews = read_reviews(data, "induce")
    test = read_reviews(data, "execute")
    words = fedone.vocabulary([review.text for review in reviews], SIZE)
    prompts = [" ".join(tokens) for tokens in product(words, repeat=LENGTH)]
    if not kept.exists():
        losses = model_losses(prompts, training_reviews(reviews, test) + test)
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.save(kept, losses)
    losses = np.load(kept)
    return words, losses[:, : -len(test)], losses[:, -len(test) :]


# ---- FedOne ------------------------------------------------------------------------------------


class Task(NamedTuple):
    words: list[str]
    training: Array  # the loss of each prompt on each training review
    test: Array
    skewed: bool  # whether each client has reviews of one label only


def client_reviews(task: Task, rng: np.random.Generator) -> list[list[int]]:
    """The columns of `task.training` that each client holds."""
    half = CLIENTS * HELD // 2
    negative = rng.permutation(half)
    positive = half + rng.permutation(half)
    if task.skewed:
        order = np.concatenate([negative, positive])
    else:
        order = np.column_stack([negative, positive]).ravel()  # the labels take turns
    return list(order.reshape(CLIENTS, HELD).tolist())


def expected_loss(alpha: Array, losses: Array) -> float:
    """The mean loss of a prompt that is drawn from α."""
    first, second = softmax(alpha, axis=1)
    chances = np.outer(first, second).ravel()
    return float(chances @ losses.mean(axis=1))


def run(task: Task, K: int, eta: float, seed: int) -> list[Array]:
    """α after each number of queries in QUERIES."""
    rng = np.random.default_rng(seed)
    held = client_reviews(task, rng)
    pairs = product(task.words, repeat=LENGTH)
    row_of = {" ".join(tokens): row for row, tokens in enumerate(pairs)}

    def losses(t: int, a: int, prompts: list[str]) -> list[float]:
        batch = rng.choice(held[a], BATCH, replace=False)
        return [task.training[row_of[prompt], batch].mean() for prompt in prompts]

    agents = []
    for a in range(CLIENTS):
        noise = fedone.gumbel(seed, a)
        agents.append(fedone.Agent(task.words, noise, length=LENGTH, samples=SAMPLES, eta=eta))
    server = fedone.Server(LENGTH, SIZE)

    alphas = [agents[0].alpha]
    for t in range(1, QUERIES[-1] // (K * SAMPLES) + 1):
        play_round(t, agents, server, losses, active=fedone.clients(CLIENTS, K, rng))
        if t * K * SAMPLES in QUERIES:
            alphas.append(agents[0].alpha)
    return alphas


def best_eta(task: Task, K: int) -> float:
    """The η with the lowest training loss over the whole run. Tuning never sees the test."""
    mean_loss = {}
    for eta in ETAS:
        alphas = [alpha for seed in TUNING_SEEDS for alpha in run(task, K, eta, seed)]
        mean_loss[eta] = np.mean([expected_loss(alpha, task.training) for alpha in alphas])
    return min(ETAS, key=lambda eta: mean_loss[eta])


def test_curve(task: Task, K: int, eta: float) -> plots.Line:
    """The test loss against queries, with its 95% interval over the seeds."""
    curves = []
    for seed in SEEDS:
        curves.append([expected_loss(alpha, task.test) for alpha in run(task, K, eta, seed)])
    mean = np.mean(curves, axis=0)
    error = 1.96 * np.std(curves, axis=0, ddof=1) / np.sqrt(len(SEEDS))

    shown = np.isin(QUERIES, [200, 1000, 2000])
    cells = [f"{m:.3f} ± {e:.3f}" for m, e in zip(mean[shown], error[shown], strict=True)]
    print(f"K = {K}, η = {eta:<4} after 200, 1,000 and 2,000 queries: {', '.join(cells)}")
    return plots.Line(f"K = {K}", QUERIES, mean, error)


def main() -> None:
    parser = argparse.ArgumentParser(description="FedOne with 1, 2, 4 and 8 clients in a round")
    parser.add_argument("data", type=Path, help="the folder that `fedpob data` filled")
    parser.add_argument("--out", type=Path, default=Path("fedpob-out/fedone"))
    args = parser.parse_args()

    words, training, test = loss_tables(args.data, args.out / "losses.npy")
    by_prompt = test.mean(axis=1)
    favourite = training.mean(axis=1).argmin()
    print(f"Test loss of a random prompt: {by_prompt.mean():.3f}")
    print(f"Test loss of the best prompt in training: {by_prompt[favourite]:.3f}")

    panels = {}
    for name, skewed in (("Like clients", False), ("One label for each client", True)):
        task = Task(words, training, test, skewed)
        tuned = {K: best_eta(task, K) for K in KS}
        print(f"{name}, with the η that is best for K = 1:")
        panels[f"{name}, one η"] = [test_curve(task, K, tuned[1]) for K in KS]
        print(f"{name}, with the best η for each K:")
        panels[f"{name}, η for each K"] = [test_curve(task, K, tuned[K]) for K in KS]
    plots.lines(panels, args.out / "fedone-clients.png", "Queries", "Test loss", share_y=True)


if __name__ == "__main__":
    main()
