"""scikit-learn pipelines, as skl2onnx writes them. Their outputs are probabilities."""

from pathlib import Path

import numpy as np
import onnx
from skl2onnx import to_onnx
from sklearn.base import TransformerMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from converted.case import CLASSES, LABELS, RATE, numbers, write_answers

X = numbers(4) * np.float32([12, 60, 2, 0.1]) + np.float32([40, 250, 5, 0])


def _export(folder: Path, pipeline: Pipeline) -> None:
    onnx.save(to_onnx(pipeline, X[:1], options={"zipmap": False}), folder / "model.onnx")


def _loss(pipeline: Pipeline, batch: np.ndarray, labels: np.ndarray) -> float:
    return log_loss(labels, pipeline.predict_proba(batch), labels=range(CLASSES))


def _write_mlp(folder: Path, *preparation: TransformerMixin) -> None:
    mlp = MLPClassifier(
        6, solver="sgd", alpha=0, learning_rate_init=RATE, momentum=0, max_iter=3, random_state=0
    )
    pipeline = make_pipeline(*preparation, mlp).fit(X, LABELS)
    _export(folder, pipeline)

    def step(batch: np.ndarray, labels: np.ndarray) -> float:
        loss = _loss(pipeline, batch, labels)
        mlp.partial_fit(pipeline[:-1].transform(batch), labels)
        return loss

    write_answers(folder, X, lambda: pipeline.predict_proba(X), step, mlp.coefs_ + mlp.intercepts_)


def standard_scaler_mlp(folder: Path) -> None:
    _write_mlp(folder, StandardScaler())


def min_max_scaler_mlp(folder: Path) -> None:
    _write_mlp(folder, MinMaxScaler())


def pca_mlp(folder: Path) -> None:
    _write_mlp(folder, StandardScaler(), PCA(3, whiten=True))


def logistic_regression(folder: Path) -> None:
    """scikit-learn takes no single steps for it, so the step is its gradient in closed form."""
    linear = LogisticRegression(C=0.01)
    pipeline = make_pipeline(StandardScaler(), linear).fit(X, LABELS)
    _export(folder, pipeline)

    def step(batch: np.ndarray, labels: np.ndarray) -> float:
        loss = _loss(pipeline, batch, labels)
        error = (pipeline.predict_proba(batch) - np.eye(CLASSES)[labels]) / len(batch)
        linear.coef_ -= RATE * error.T @ pipeline[:-1].transform(batch)
        linear.intercept_ -= RATE * error.sum(0)
        return loss

    weights = [linear.coef_, linear.intercept_]
    write_answers(folder, X, lambda: pipeline.predict_proba(X), step, weights)
