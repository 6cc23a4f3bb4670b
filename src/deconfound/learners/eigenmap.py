"""Coordinates in which rows of one kind lie together: a cell type, a topic, or the subject of an image.

Kinds are curved clumps in a linear code, so a learner needs many rows to trace their borders. The graph of nearest
neighbours traces them from the covariates alone, and its smoothest eigenvectors are nearly constant on each. See
Belkin and Niyogi, "Laplacian Eigenmaps for Dimensionality Reduction and Data Representation".
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from deconfound.learners.landmarks import ROWS_PER_LANDMARK, landmarks_among, squared_distances
from deconfound.learners.scaling import row_blocks
from deconfound.records import saved_as

NEIGHBOURS = 10  # from 6 to 20 did alike on digits, images and cells
COORDINATES = 24  # 12 left a tenth more of a kind's effect unexplained, and 48 no less
FEWEST_ROWS = 300  # so that each coordinate has a dozen
FEWEST_CAUSES = 4  # in fewer dimensions, learners trace the borders themselves
MOST_ROWS = 12_000  # a budget: finding their neighbours takes time as the square
MOST_LANDMARKS = 1500  # likewise
# The eigenvectors' least roughness on the graph, over that of the smoothest linear function. Normal causes and a
# smooth surface give 0.75 to 0.9, and digits, images, cells and sentences 0.05 to 0.4.
CLUMPED = 0.5
SMOOTHEST = 5  # coordinates that are about as large as each other
RIDGE = 0.1  # a tenth of a row for each landmark, since two landmarks may share all their rows
BLOCK_CELLS = 4000  # of a code, whose distances to the landmarks then stay in the processor's cache


@saved_as("eigenmap")
@dataclass(frozen=True)
class Eigenmap:
    """The eigenvectors as a function of the code, so that new rows have them too."""

    landmarks: np.ndarray
    bandwidth: float
    coordinates: np.ndarray  # (landmark, coordinate)

    @classmethod
    def learn(cls, code: np.ndarray) -> Self | None:
        """From rows in random order. None unless they lie in clumps."""
        if len(code) < FEWEST_ROWS or code.shape[1] < FEWEST_CAUSES:
            return None
        code = code[:MOST_ROWS]
        graph = _neighbour_graph(code)
        roughness, vectors = _smoothest_functions(graph)
        links = graph.sign()  # unweighted, since eigenvectors fit the weights' accidents
        if _least_roughness(links, vectors) > CLUMPED * _least_roughness(links, code):
            return None
        # As for commute times, but a clump that the graph barely joins to the rest must not dwarf the others.
        vectors /= vectors.std(0) * np.sqrt(roughness + roughness[SMOOTHEST])
        vectors /= vectors[:, 0].std()

        landmarks = landmarks_among(code, min(len(code) // ROWS_PER_LANDMARK, MOST_LANDMARKS))
        nearest = np.sort(squared_distances(code[:1000], landmarks))
        bandwidth = float(np.median(nearest[:, 2] - nearest[:, 0])) / 2 + 1e-9  # so a row has two or three landmarks
        shares = np.concatenate([_shares(code[rows], landmarks, bandwidth) for rows in row_blocks(code, BLOCK_CELLS)])
        curvature = shares.T @ shares + RIDGE * np.eye(len(landmarks))
        return cls(landmarks, bandwidth, np.linalg.solve(curvature, shares.T @ vectors).astype(np.float32))

    def __call__(self, code: np.ndarray) -> np.ndarray:
        blocks = row_blocks(code, BLOCK_CELLS)
        return np.concatenate([_shares(code[b], self.landmarks, self.bandwidth) @ self.coordinates for b in blocks])


def _shares(code: np.ndarray, landmarks: np.ndarray, bandwidth: float) -> np.ndarray:
    """(row, landmark): Gaussian weights that sum to 1."""
    squares = squared_distances(code, landmarks)
    shares = np.exp(np.maximum((squares.min(1, keepdims=True) - squares) / bandwidth, -15))  # no subnormal numbers
    return shares / shares.sum(1, keepdims=True)


def _neighbour_graph(code: np.ndarray) -> sparse.csr_array:
    """Symmetric. A link's weight falls with its length, on the scale of the row's own neighbourhood."""
    from sklearn.neighbors import NearestNeighbors

    distances, neighbours = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute").fit(code).kneighbors()
    weights = np.exp(-4 * (distances / (distances[:, -1:] + 1e-12)) ** 2, dtype=float)
    starts = np.arange(0, weights.size + 1, NEIGHBOURS)
    graph = sparse.csr_array((weights.ravel(), neighbours.ravel(), starts), (len(code), len(code)))
    return graph + graph.T


def _smoothest_functions(graph: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The least roughness f'(D - W)f / f'Df of functions on the graph, and those functions, but for the constant."""
    from scipy.sparse.linalg import aslinearoperator, eigsh

    root = np.sqrt(graph.sum(1))
    scaling = sparse.diags_array(1 / root)
    # The constant is taken out first. If the graph is in pieces, other functions are just as smooth.
    constant = aslinearoperator(root[:, None] / np.linalg.norm(root))
    operator = aslinearoperator(scaling @ graph @ scaling) - constant @ constant.T
    start = np.random.default_rng(0).standard_normal(len(root))
    sizes, vectors = eigsh(operator, COORDINATES, which="LA", tol=1e-3, v0=start)
    return (1 - sizes[::-1]).clip(1e-6), scaling @ vectors[:, ::-1]


def _least_roughness(graph: sparse.csr_array, columns: np.ndarray) -> float:
    """The same for the smoothest combination of these columns."""
    from scipy.linalg import orth

    degree = graph.sum(1)[:, None]
    lines = orth((columns - np.average(columns, 0, degree[:, 0])) * np.sqrt(degree)) / np.sqrt(degree)
    return float(1 - np.linalg.eigvalsh(lines.T @ (graph @ lines))[-1])
