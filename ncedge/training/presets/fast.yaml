# The default on fewer patches and on DINOv2's blocks 7 and 4, for the Orin Nano class.
encoders:
  vit: facebook/dinov2-small
  cnn: timm/resnet18.a1_in1k
patches: 256
background: 0.33
branches:
  pc: {kind: memory, encoder: vit, depths: [0.6], dimensions: 96, top: 0.008}
  pc-mid: {kind: memory, encoder: vit, depths: [0.33], dimensions: 96, top: 0.008, weight: 0.9}
  pc-cnn: {kind: memory, encoder: cnn, depths: [0.5, 0.75], dimensions: 96, top: 0.008, weight: 0.85}
  set-cnn: {kind: set, encoder: cnn, depths: [0.5, 0.75], pooling: max}
choose_branches: true
fusion: {p: 6, quantile: 0.95, median: 0.8}
product_distance: 0.09
