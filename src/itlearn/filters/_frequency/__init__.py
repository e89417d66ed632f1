"""Long filters: partitioned convolution without delay, and a Kalman filter for each frequency."""
