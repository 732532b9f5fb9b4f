# Calibrated fusion on small encoders that stop early: DINOv2's block 7, and ResNet's first two stages.
encoders:
  vit: facebook/dinov2-small
  cnn: timm/resnet18.tv_in1k
patches: 400
zoom: 2
background: 0.33
branches:
  pc: {kind: memory, encoder: vit, depths: [0.6], dimensions: 96}
  pc-fine: {kind: memory, encoder: cnn, zoomed: true, depths: [0.25, 0.5], dimensions: 64, top: 0.0008, window: 4}
  set-cnn: {kind: set, encoder: cnn, zoomed: true, depths: [0.25, 0.5], pooling: max, weight: 0.8}
  layout: {kind: layout, encoder: cnn, zoomed: true, depths: [0.25, 0.5], weight: 0.8}
  colour: {kind: colour, depths: [0.6], weight: 0.65}
  taught: {kind: taught}
int8: true
set_aside: true
level_light: true
require_part: true
locate: true
sharpen_map: true
fusion: {p: 6, quantile: 0.95, median: 0.8}
product_distance: 0.07
unknown_distance: 0.14
