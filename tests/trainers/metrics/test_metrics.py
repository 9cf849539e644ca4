import itertools

import h5py
import numpy as np
import pytest
from launch import SCENARIOS, run, summary
from safetensors.numpy import save_file
from scipy import special, stats
from sklearn import metrics as sk

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
ROWS = 97


def tied_scores(*shape):
    return RANDOM.integers(-3, 4, shape) / 2


def check(predictions, labels, expected):
    """Has a Trainer on three ranks compute the metrics."""
    save_file({"predictions": np.ascontiguousarray(predictions), "labels": np.ascontiguousarray(labels)}, "case")
    output = run(["metrics", "case", *expected], 3, program=SCENARIOS)
    found = {line.split()[1]: float(line.split()[2]) for line in output.splitlines() if line.startswith("metric ")}
    assert found == pytest.approx(expected, abs=1e-6)


def counting_metrics(truth, guess, averages=("macro", "micro", "weighted")):
    expected = {"accuracy": sk.accuracy_score(truth, guess)}
    for name, average in itertools.product(("precision", "recall", "f1"), averages):
        score = getattr(sk, f"{name}_score")(truth, guess, average=average, zero_division=0)
        expected[name if average == "binary" else f"{name}_{average}"] = score
    return expected


@pytest.mark.parametrize("single_score", [False, True])
def test_two_classes(single_score):
    scores, labels = tied_scores(ROWS, 2), RANDOM.integers(0, 2, ROWS)
    gap = scores[:, 1] - scores[:, 0]
    expected = counting_metrics(labels, gap > 0, ("binary", "macro"))
    expected["mcc"] = sk.matthews_corrcoef(labels, gap > 0)
    expected["roc_auc"] = sk.roc_auc_score(labels, gap)
    expected["average_precision"] = sk.average_precision_score(labels, gap)
    check(gap if single_score else scores, labels, expected)


def test_tokens_with_absent_classes_and_ignored_labels():
    scores, labels = RANDOM.normal(size=(ROWS, 4, 6)), RANDOM.choice([-100, 0, 1, 2, 4], (ROWS, 4))
    scores[..., 4:] -= 50  # Class 3 is only predicted, 4 only true, and 5 neither.
    labels[:5] = -100
    truth, kept = labels[labels >= 0], scores[labels >= 0]
    chances = special.softmax(kept, 1)
    expected = counting_metrics(truth, kept.argmax(1))
    expected["mcc"] = sk.matthews_corrcoef(truth, kept.argmax(1))
    expected["roc_auc"] = np.mean([sk.roc_auc_score(truth == c, chances[:, c]) for c in set(truth)])
    expected["average_precision"] = np.mean([sk.average_precision_score(truth == c, chances[:, c]) for c in set(truth)])
    check(scores, labels, expected)
    scores[..., 4:] += 50
    check(
        scores,
        labels,
        {"perplexity": np.exp(sk.log_loss(truth, special.softmax(scores[labels >= 0], 1), labels=range(6)))},
    )


def test_several_labels_a_sample():
    scores, labels = tied_scores(ROWS, 3), RANDOM.integers(0, 2, (ROWS, 3)).astype(float)
    expected = counting_metrics(labels, scores > 0)
    expected["roc_auc"] = sk.roc_auc_score(labels, scores)
    expected["average_precision"] = sk.average_precision_score(labels, scores)
    check(scores, labels, expected)


def test_regression_with_ties_and_two_targets():
    labels = tied_scores(ROWS, 2)
    predictions = labels + tied_scores(ROWS, 2) * [1, 3]
    truth, guess = labels[7:].copy(), predictions[7:]
    labels[:7] = np.nan
    expected = {
        "mse": sk.mean_squared_error(truth, guess),
        "rmse": sk.root_mean_squared_error(truth, guess),
        "mae": sk.mean_absolute_error(truth, guess),
        "r2": sk.r2_score(truth, guess),
        "pearson": np.mean([stats.pearsonr(*pair)[0] for pair in zip(truth.T, guess.T, strict=True)]),
        "spearman": np.mean([stats.spearmanr(*pair)[0] for pair in zip(truth.T, guess.T, strict=True)]),
    }
    check(predictions, labels, expected)


def test_ranking_by_hand():
    expected = {"recall@2": 0.5, "ndcg@2": 0.386853, "ndcg@5": 0.650921, "mrr@5": 0.5, "hit@1": 0}
    check(np.array([[5.0, 4, 3, 2, 1]]), np.array([[0.0, 1, 0, 1, 0]]), expected)


def test_ranking_with_ties_is_the_mean_over_their_orders():
    scores, relevant = tied_scores(ROWS, 5), RANDOM.random((ROWS, 5)) < 0.3
    relevant[np.arange(ROWS), RANDOM.integers(0, 5, ROWS)] = True
    tops = np.array(
        [
            np.take_along_axis(relevant, np.argsort(np.array(nudge) / 100 - scores), 1)[:, :3]
            for nudge in itertools.permutations(range(5))
        ]
    )
    expected = {
        "ndcg@3": sk.ndcg_score(relevant, scores, k=3),
        "hit@3": tops.any(2).mean(),
        "recall@3": (tops.sum(2) / relevant.sum(1)).mean(),
        "mrr@3": (tops.any(2) / (tops.argmax(2) + 1)).mean(),
    }
    check(scores, relevant, expected)
    check(scores, np.where(relevant, np.arange(5), -100), expected)


def test_ranking_of_one_positive():
    scores, labels = RANDOM.normal(size=(ROWS, 20)), RANDOM.integers(0, 20, ROWS)
    hits = sk.top_k_accuracy_score(labels, scores, k=5, labels=range(20))
    check(scores, labels, {"hit@5": hits, "recall@5": hits, "ndcg@5": sk.ndcg_score(np.eye(20)[labels], scores, k=5)})


def test_unlabelled_test_data_gets_predictions_and_a_notice():
    for name, labels in (("train", np.arange(9) % 2), ("test", np.full(9, -100))):
        with h5py.File(f"{name}.h5", "w") as file:
            file["x"], file["y"] = tied_scores(9, 3), labels
    output = run("--train train.h5 --test test.h5 --epochs 1 --batch-size 2 --output out", 2)
    assert output.count("every test label is -100") == 1
    assert not {"loss", "accuracy"} & summary("out")["test"].keys()
    with h5py.File("out/predictions-test.h5") as file:
        assert file["predictions"].shape == (9, 2)
