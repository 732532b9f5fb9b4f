# Calibrated fusion, section 3.11: the two patch memories alone.
encoders:
  vit: facebook/dinov2-large
  cnn: timm/wide_resnet50_2.tv_in1k
patches: 576
branches:
  pc: {kind: memory, encoder: vit, depths: [1.0], rows: 16384}
  pc-cnn: {kind: memory, encoder: cnn, depths: [0.5, 0.75], grid: finest, rows: 12288}
fusion: {p: 6, quantile: 0.99}
max_products: 1
