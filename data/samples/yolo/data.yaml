train: images/train
val: images/train
names:
  0: ball
  1: kite
