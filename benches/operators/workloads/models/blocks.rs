//! The sizes of the classifiers' blocks, as torchvision has them. The plugin's benchmark builds the same.

/// A layer's channels in and out, and then its kernel, stride and groups.
pub type Sizes = ([usize; 2], [usize; 3]);
/// A block's layers, and that of its shortcut if it changes the shape.
pub type Residual = (Vec<Sizes>, Option<Sizes>);

/// The blocks of a ResNet, and the features after the last.
/// With an `expansion` of over 1, the blocks are bottlenecks.
pub fn resnet(depths: [usize; 4], expansion: usize) -> (Vec<Residual>, usize) {
    let layer = |channels, kernel, stride| (channels, [kernel, stride, 1]);
    let (mut blocks, mut from) = (Vec::new(), 64);
    for (stage, depth) in depths.into_iter().enumerate() {
        let (width, to) = (64 << stage, (64 << stage) * expansion);
        for block in 0..depth {
            let stride = if stage > 0 && block == 0 { 2 } else { 1 };
            let layers = match expansion {
                1 => vec![layer([from, to], 3, stride), layer([to, to], 3, 1)],
                _ => vec![
                    layer([from, width], 1, 1),
                    layer([width, width], 3, stride),
                    layer([width, to], 1, 1),
                ],
            };
            blocks.push((layers, (from != to).then(|| layer([from, to], 1, stride))));
            from = to;
        }
    }
    (blocks, from)
}

/// The layers of each block of MobileNetV2, up to its 1280 features.
pub fn mobilenet() -> Vec<Vec<Sizes>> {
    // The expansion, the channels, the blocks, and the stride of the first.
    const STAGES: [[usize; 4]; 7] = [
        [1, 16, 1, 1],
        [6, 24, 2, 2],
        [6, 32, 3, 2],
        [6, 64, 4, 2],
        [6, 96, 3, 1],
        [6, 160, 3, 2],
        [6, 320, 1, 1],
    ];
    let pointwise = |channels| (channels, [1; 3]);
    let (mut blocks, mut from) = (Vec::new(), 32);
    for [expansion, to, depth, stride] in STAGES {
        for block in 0..depth {
            let (wide, stride) = (from * expansion, if block == 0 { stride } else { 1 });
            let mut layers = Vec::from_iter((expansion > 1).then(|| pointwise([from, wide])));
            layers.extend([([wide; 2], [3, stride, wide]), pointwise([wide, to])]);
            blocks.push(layers);
            from = to;
        }
    }
    blocks.push(vec![pointwise([from, 1280])]);
    blocks
}
