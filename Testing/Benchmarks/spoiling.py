"""Simulated faults in a bone scan.

Each function takes `views` and `truth`, both (2, rows, columns) as stored, and a random generator. It returns the
spoiled views and their truth. `truth` holds the twelve groups; a view without a mask is all zeros.
"""

import numpy as np
import PIL.Image
from PIL import ImageDraw
from scipy import ndimage


def grey_levels_per_count(views):
    """Variance over mean, from the diagonal differences of squares of four pixels."""
    a, b, c, d = (views[:, row::2, column::2].astype(float) for row in (0, 1) for column in (0, 1))
    bright = a + b + c + d > np.quantile(a + b + c + d, 0.93)
    ratios = ((a - b - c + d) ** 2)[bright] / (a + b + c + d)[bright]
    return np.minimum(ratios, 10 * np.quantile(ratios, 0.68)).mean()


def _body(views):
    """Top, height and middle column of the patient in the anterior view."""
    inside = ndimage.uniform_filter(views[0].astype(float), 9) > 0.25 * np.percentile(views[0], 90)
    rows = np.flatnonzero(inside.sum(1) > 8)
    return rows[0], rows[-1] - rows[0], np.nonzero(inside)[1].mean()


def _blob(views, down, across, radius):
    """A Gaussian spot seen in both views, placed in fractions of the body's height."""
    top, height, middle = _body(views)
    rows, columns = np.indices(views.shape[1:], sparse=True)
    front = np.exp(-((rows - top - down * height) ** 2 + (columns - middle - across * height) ** 2) / (2 * radius**2))
    return np.stack([front, front[:, ::-1]])


def _brightened(views, spots, times, rng):
    """Add spots with their count noise, then window as a workstation would, so that the rest goes faint."""
    gain = grey_levels_per_count(views)
    hot = views + gain * rng.poisson(times * np.percentile(views, 95) * spots / gain)
    return np.rint(np.minimum(hot * min(1, 255 / np.percentile(hot, 99.9)), 255))


def hot_bladder(views, truth, rng):
    return _brightened(views, _blob(views, 0.47, 0, rng.uniform(9, 14)) ** 1.5, 25, rng), truth


def injection_site(views, truth, rng):
    return _brightened(views, _blob(views, rng.uniform(0.33, 0.48), rng.choice([-0.12, 0.12]), 6), 40, rng), truth


def prosthesis(views, truth, rng):
    """A hip and the upper femur show nothing."""
    side = rng.choice([-0.06, 0.06])
    cold = np.max([_blob(views, down, side, 13) for down in np.arange(0.48, 0.6, 0.02)], axis=0)
    gain = grey_levels_per_count(views)
    lost = rng.binomial(np.rint(views / gain).astype(int), np.minimum(1.5 * cold, 0.9))
    return np.rint(views - gain * lost).clip(0), truth


def metastases(views, truth, rng):
    """Forty lesions, placed where the scan is bright."""
    chance = ndimage.uniform_filter(views[0] + views[1, :, ::-1].astype(float), 5).ravel() ** 2
    seeds = np.zeros(views.shape[1:])
    seeds.flat[rng.choice(chance.size, 40, p=chance / chance.sum())] = rng.uniform(0.3, 1, 40)
    front = ndimage.gaussian_filter(seeds, 4) * 2 * np.pi * 4**2
    return _brightened(views, np.stack([front, front[:, ::-1]]), 8, rng), truth


def heavy_patient(views, truth, rng):
    """A wide belly absorbs the trunk's counts and adds its own."""
    top, height, middle = _body(views)
    rows, columns = np.indices(views.shape[1:], sparse=True)
    front = np.sqrt(
        np.maximum(1 - ((rows - top) / height / 0.2 - 2) ** 2 - ((columns - middle) / height / 0.14) ** 2, 0)
    )
    belly = np.stack([front, front[:, ::-1]])
    return views * (1 - 0.5 * belly) + rng.poisson(0.5 * np.percentile(views, 92) * np.sqrt(belly)), truth


def low_counts(views, truth, rng):
    """About one count a pixel in soft tissue."""
    return rng.poisson(views / np.median(views[views > 0.25 * np.percentile(views, 90)])), truth


def arms_outside(views, truth, rng):
    _, height, _ = _body(views)
    margin = int(views.shape[2] / 2 - 0.1 * height)
    return views[..., margin:-margin], truth[..., margin:-margin]


def stops_at_knees(views, truth, rng):
    top, height, _ = _body(views)
    scanned = np.arange(views.shape[1])[:, None] < top + rng.uniform(0.62, 0.75) * height
    return views * scanned, truth * scanned


def dark_on_light(views, truth, rng):
    return 255 - views, truth


def half_matrix(views, truth, rng):
    return views.reshape(2, views.shape[1] // 2, 2, -1, 2).sum((2, 4)), truth[:, ::2, ::2]


def captioned(views, truth, rng):
    """A screen capture: a frame, a caption above the head and a side marker."""
    views, truth = (np.pad(both, ((0, 0), (60, 0), (40, 40))) for both in (views, truth))
    for view, caption in zip(views, ("ANTERIOR", "POSTERIOR"), strict=True):
        picture = PIL.Image.fromarray(view)
        pen = ImageDraw.Draw(picture)
        pen.rectangle((0, 0, picture.width - 1, picture.height - 1), outline=255, width=2)
        for place, text in (((120, 25), caption), ((8, 400), "R")):
            pen.text(place, text, fill=255, font_size=18)
        view[:] = picture
    return views, truth


def upside_down(views, truth, rng):
    return views[:, ::-1, ::-1], truth[:, ::-1, ::-1]


def swapped_views(views, truth, rng):
    return views[::-1], truth[::-1]


def mirrored_posterior(views, truth, rng):
    return tuple(np.stack([both[0], both[1, :, ::-1]]) for both in (views, truth))


def spot_view(views, truth, rng):
    top, height, _ = _body(views)
    first = int(top + rng.uniform(0, 0.35) * height)
    return views[:, first : first + 200], truth[:, first : first + 200]


def something_else(views, truth, rng):
    """Blobs within the body's outline."""
    blobs = ndimage.gaussian_filter(rng.normal(size=views.shape), (0, 8, 8))
    outline = ndimage.uniform_filter(views.astype(float), (1, 25, 25)) > 0.25 * np.percentile(views, 90)
    return rng.poisson(20 * np.exp(0.6 * blobs / blobs.std()) * outline), truth


HARD_PATIENTS = (
    hot_bladder,
    injection_site,
    prosthesis,
    metastases,
    heavy_patient,
    low_counts,
    arms_outside,
    stops_at_knees,
)
OTHER_FORMS = (dark_on_light, half_matrix, captioned)
WRONG_INPUTS = (upside_down, swapped_views, mirrored_posterior, spot_view, something_else)
