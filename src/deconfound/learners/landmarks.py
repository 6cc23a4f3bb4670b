"""A few points that stand for many rows, and Matérn's kernel at them.

Its order is 3/2. Rougher kernels fit smooth surfaces worse, and smoother ones fit kinks worse.
"""

import numpy as np

JITTER = 1e-5  # on the diagonal, above the rounding of single precision
ROWS_PER_LANDMARK = 5  # each is the mean of so many rows, so that a saved model holds no one's values


def squared_distances(z: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """(row, landmark)"""
    squares = z @ (-2 * landmarks.T)
    squares += np.vecdot(z, z)[:, None]
    squares += np.vecdot(landmarks, landmarks)
    return np.maximum(squares, 0, out=squares)


def landmarks_among(z: np.ndarray, count: int) -> np.ndarray:
    """Spread over the rows as k-means++ spreads its seeds."""
    from sklearn.cluster import kmeans_plusplus

    seeds = kmeans_plusplus(z, count, random_state=0, n_local_trials=1)[0]
    nearest = np.argpartition(squared_distances(seeds, z), ROWS_PER_LANDMARK - 1)[:, :ROWS_PER_LANDMARK]
    return z[nearest].mean(1)


def matern(z: np.ndarray, landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(row, landmark): k = (1 + r) exp(-r) at the distance r; and exp(-r), by which (landmark - z) is k's slope."""
    kernel = squared_distances(z, landmarks)
    np.sqrt(kernel, out=kernel)
    decay = np.exp(-kernel)
    kernel += 1
    kernel *= decay
    return kernel, decay


def landmark_kernel(landmarks: np.ndarray) -> np.ndarray:
    exact = landmarks.astype(float)
    return matern(exact, exact)[0] + JITTER * np.eye(len(exact))
