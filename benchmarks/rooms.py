"""Impulse responses of random shoebox rooms, by pyroomacoustics' image source method."""

import numpy as np
import pyroomacoustics as pra

SAMPLE_RATE = 16_000
REVERBERATION_RANGE = 0.15, 0.4  # seconds
_MIN_ROOM_SIZE, _MAX_ROOM_SIZE = (4.5, 4.5, 2.5), (7.0, 6.0, 3.0)  # metres
_MIN_ANGLE = np.radians(40)  # between two sources, as seen from the array


def simulate_room(rng, n_sources=1, n_microphones=1, reverberation=None, sample_rate=SAMPLE_RATE):
    """Return impulse responses of shape (n_microphones, n_sources, n_taps).

    The microphones lie on a circle of 4 to 20 cm diameter near the centre of the room, and the
    sources are 0.8 to 1.8 m from it. `reverberation` is Sabine's RT60 in seconds; by default it is
    drawn from `REVERBERATION_RANGE`.
    """
    size = rng.uniform(_MIN_ROOM_SIZE, _MAX_ROOM_SIZE)
    absorption, max_order = pra.inverse_sabine(
        reverberation or rng.uniform(*REVERBERATION_RANGE), size
    )
    room = pra.ShoeBox(size, sample_rate, materials=pra.Material(absorption), max_order=max_order)
    center = np.append(size[:2] / 2 + rng.uniform(-0.3, 0.3, 2), rng.uniform(1.0, 1.4))
    angles = 2 * np.pi * (rng.random() + np.arange(n_microphones) / n_microphones)
    room.add_microphone_array((center + rng.uniform(0.02, 0.1) * _compute_directions(angles)).T)
    gaps = _MIN_ANGLE + (2 * np.pi - n_sources * _MIN_ANGLE) * rng.dirichlet(np.ones(n_sources))
    for direction in _compute_directions(2 * np.pi * rng.random() + np.cumsum(gaps)):
        room.add_source(center + rng.uniform(0.8, 1.8) * direction + [0, 0, rng.uniform(0, 0.5)])
    room.compute_rir()
    n_taps = max(len(response) for responses in room.rir for response in responses)
    return np.array([[np.pad(h, (0, n_taps - len(h))) for h in row] for row in room.rir])


def _compute_directions(angles):
    """Return horizontal unit vectors, of shape (n_angles, 3)."""
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
