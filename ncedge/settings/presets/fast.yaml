# One ResNet-18 at two sizes and no transformer, for the Orin Nano class.
encoders:
  vit: facebook/dinov2-small  # runs only to count
  cnn: timm/resnet18.tv_in1k
patches: 150
zoom: 2
background: 0.33
branches:
  pc: {kind: memory, encoder: cnn, zoomed: true, depths: [0.25, 0.5], dimensions: 64, rows: 2048, top: 0.002, window: 2}
  pc-cnn: {kind: memory, encoder: cnn, depths: [0.5, 0.75], dimensions: 96, rows: 2048, weight: 0.85}
  set-cnn: {kind: set, encoder: cnn, zoomed: true, depths: [0.25, 0.5], pooling: max, weight: 0.8}
  colour: {kind: colour, encoder: cnn, depths: [0.75], weight: 0.65}
  taught: {kind: taught}
int8: true
set_aside: true
level_light: true
require_part: true
locate: true
sharpen_map: true
fusion: {p: 6, quantile: 0.95, median: 0.8}
product_distance: 0.09
unknown_distance: 0.18
