epochs: 8
width: 512
batch_size: 64
