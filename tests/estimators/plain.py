"""The published method line by line in NumPy, with a full SVD in every round."""

import numpy as np


def published_step(t):
    return 0.1 * max(t, 300) ** -0.99


def top(matrix, rank):
    left, values, right = np.linalg.svd(matrix)
    return left[:, :rank], values[:rank], right[:rank].T


def cut(matrix, rank):
    left, values, right = top(matrix, rank)
    return left * values @ right.T


def tangent(target, left, right, form):
    rows, columns = left @ left.T, right @ right.T
    outer = (target - rows @ target) @ columns + rows @ (target - target @ columns)
    return outer if form == "published" else outer + rows @ target @ columns


class PlainPaper:
    def __init__(self, start, rank, epsilon=0.1, step_size=published_step, targets=()):
        self.rank, self.epsilon, self.step_size, self.targets = rank, epsilon, step_size, targets
        self.estimates = [cut(matrix, rank) for matrix in np.asarray(start, float)]
        self.totals = np.zeros(np.shape(start))
        self.noise, self.weights = np.zeros(2), np.zeros(2)
        self.online = {form: np.zeros((2, len(targets))) for form in ("tangent", "published")}
        self.psi = []

    def scores(self, X):
        return [np.sum(estimate * X) for estimate in self.estimates]

    def act(self, X, uniform):
        first, second = self.scores(X)
        chance = (1 - self.epsilon) * (second > first) + self.epsilon / 2
        return (0, 1 - chance) if uniform < 1 - chance else (1, chance)

    def observe(self, X, action, reward, propensity):
        scores = self.scores(X)
        residual, greedy = reward - scores[action], int(scores[1] > scores[0])
        self.psi.append(scores[greedy] + (action == greedy) * residual / propensity)
        self.totals += self.estimates
        self.totals[action] += residual / propensity * X
        self.noise[action] += residual**2 / propensity
        self.weights[action] += 1 / propensity**2

        left, values, right = top(self.estimates[action], self.rank)
        for form, sums in self.online.items():
            for index, target in enumerate(self.targets):
                along = np.sum(tangent(target, left, right, form) * X)
                sums[action, index] += along**2 / propensity**2
        U, V = left * np.sqrt(values), right * np.sqrt(values)
        step = self.step_size(len(self.psi)) * residual / propensity
        self.estimates[action] = (U + step * X @ V) @ (V + step * X.T @ U).T

    def infer(self, target, arm, form="tangent"):
        rounds = len(self.psi)
        left, values, right = top(self.totals[arm] / rounds, self.rank)
        if np.ndim(target) == 0:
            target, spread = self.targets[target], self.online[form][arm, target] / rounds
        else:
            spread = np.sum(tangent(target, left, right, form) ** 2) * self.weights[arm] / rounds
        variance = self.noise[arm] / rounds * spread / rounds
        return np.sum(left * values @ right.T * target), np.sqrt(variance)

    def value(self):
        return np.mean(self.psi), np.std(self.psi, ddof=1) / np.sqrt(len(self.psi))


class PlainScale:
    """`streaming`'s running mean of an arm's squared residuals, which is held once it settles."""

    mean_square, held, clock, pulls = 0.0, None, 0.0, 0

    def __init__(self, shape, rank):
        self.parameters = rank * (sum(shape) - rank)

    @property
    def precision(self):
        return 1 / (self.held or self.mean_square) if self.pulls >= 10 else 0

    def add(self, residuals):
        if not (count := len(residuals)):
            return
        window, before = max(min(self.pulls + count, 16 + self.pulls / 30), count), self.mean_square
        self.mean_square += np.sum(np.square(residuals) - before) / window
        self.clock = self.clock * (self.mean_square / before if self.pulls >= 10 else 1) + count
        self.pulls += count
        if self.held:
            self.held = min(self.held, 2 * self.mean_square)
        elif self.clock > 9 * self.parameters:
            self.held = self.mean_square
