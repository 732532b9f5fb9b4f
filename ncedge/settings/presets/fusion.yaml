# Calibrated fusion with its published settings. `--count NAME` adds the fifth branch, on SAM3.
encoders:
  vit: facebook/dinov2-large
  cnn: timm/wide_resnet50_2.tv_in1k
patches: 576
branches:
  deep: {kind: set, encoder: vit, depths: [0.25, 0.5, 0.75, 1.0], rows: 512}
  pix: {kind: set, encoder: pixels, rows: 512}
  pc: {kind: memory, encoder: vit, depths: [1.0], rows: 16384}
  pc-cnn: {kind: memory, encoder: cnn, depths: [0.5, 0.75], grid: finest, rows: 12288}
fusion: {p: 6, quantile: 0.99}
max_products: 1
