"""Each takes a task and returns its guess at the heldout graphs."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from connectome_runtime.analysis.edges import to_edges, to_matrix
from connectome_training.loop import Schedule, fit

WIDTH = 16


def mean(task):
    return task.train.wanted.mean(0)


def median(task):
    return np.median(task.train.wanted, axis=0)


def ridge(task):
    """From all edges to all edges, with a leave-one-out penalty. It has no bottleneck."""
    # A full PCA changes no prediction, and spares a table of edges by edges.
    model = make_pipeline(StandardScaler(), PCA(svd_solver="full"), RidgeCV(np.logspace(-2, 6, 17)))
    model.fit(to_edges(task.train.source).astype(float), to_edges(task.train.wanted))
    return _clipped(to_matrix(model.predict(to_edges(task.heldout.source))), task)


def pca(task):
    """Sixteen numbers for a whole graph."""
    model = PCA(WIDTH, svd_solver="full").fit(to_edges(task.train.source))
    rebuilt = model.inverse_transform(model.transform(to_edges(task.heldout.source)))
    return _clipped(to_matrix(rebuilt), task)


def row_autoencoder(task):
    """A PCA of each node's row: sixteen numbers a node, as GraphTreeGen has."""
    rebuilt = np.empty(task.heldout.source.shape)
    for node in range(rebuilt.shape[1]):
        centre = task.train.source[:, node].mean(0)
        axes = np.linalg.svd(task.train.source[:, node] - centre, full_matrices=False).Vh[:WIDTH]
        rebuilt[:, node] = centre + (task.heldout.source[:, node] - centre) @ axes.T @ axes
    return _clipped(to_matrix(to_edges(rebuilt + rebuilt.transpose(0, 2, 1)) / 2), task)


class VGAE(nn.Module):
    """Kipf and Welling's model, with a linear output so that it can reach any weight."""

    def __init__(self, nodes):
        super().__init__()
        self.hidden, self.latent = nn.Linear(nodes, 32), nn.Linear(32, 2 * WIDTH)
        self.output = nn.Linear(1, 1)

    def forward(self, graphs):
        adjacency = graphs + torch.eye(graphs.shape[1])
        norm = adjacency.sum(2, keepdim=True).rsqrt()
        adjacency = norm * adjacency * norm.mT
        centre, log_variance = self.latent(
            adjacency @ self.hidden(adjacency @ graphs).relu()
        ).chunk(2, 2)
        latent = centre + self.training * (log_variance / 2).exp() * torch.randn_like(centre)
        divergence = (centre.square() + log_variance.exp() - 1 - log_variance).sum(2).mean() / 2
        rebuilt = self.output((latent @ latent.mT)[..., None])[..., 0]
        return rebuilt * (1 - torch.eye(graphs.shape[1])), divergence


def vgae(task):
    torch.manual_seed(0)
    source, target = task.train.source, task.train.wanted
    inputs, wanted = (torch.tensor(stack / stack.mean()).float() for stack in (source, target))
    model = VGAE(source.shape[1])

    def loss(rows):
        rebuilt, divergence = model(inputs[rows])
        return {"loss": (rebuilt - wanted[rows]).abs().mean() + divergence / source[0].size}

    fit(model, loss, len(inputs), Schedule(epochs=150, batch_size=8, learning_rate=1e-2))
    with torch.no_grad():
        rebuilt = model(torch.tensor(task.heldout.source / source.mean()).float())[0]
    return _clipped(rebuilt.numpy() * target.mean(), task)


def _clipped(graphs, task):
    return graphs if task.train.wanted.min() < 0 else np.maximum(graphs, 0)
