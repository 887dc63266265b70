"""The networks' layers. Token layers take `(B, *spatial, C)`; convolutional layers take `(B, C, *spatial)`."""
