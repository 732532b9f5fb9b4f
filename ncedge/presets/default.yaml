# Calibrated fusion on small encoders that stop early.
encoders:
  vit: facebook/dinov2-small
  cnn: timm/resnet18.a1_in1k
patches: 400
background: 0.33
branches:
  pc: {kind: memory, encoder: vit, depths: [0.5, 0.75]}
  pc-cnn: {kind: memory, encoder: cnn, depths: [0.5, 0.75], weight: 0.8}
  set-cnn: {kind: set, encoder: cnn, depths: [0.5, 0.75], pooling: max, weight: 0.8}
choose_branches: true
fusion: {p: 6, quantile: 0.9, median: 0.8}
product_distance: 0.07
