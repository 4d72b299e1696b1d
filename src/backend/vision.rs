//! burn-vision's traits. Their defaults compute on the host, as burn's GPU backends do on NVIDIA's,
//! AMD's and Apple's devices.

use burn_vision::{BoolVisionOps, FloatVisionOps, IntVisionOps, QVisionOps, VisionBackend};

use crate::graph::{Inner, Jet};

impl<B: Inner> BoolVisionOps for Jet<B> {}
impl<B: Inner> IntVisionOps for Jet<B> {}
impl<B: Inner> FloatVisionOps for Jet<B> {}
impl<B: Inner> QVisionOps for Jet<B> {}
impl<B: Inner> VisionBackend for Jet<B> {}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn_tensor::{Bool, Tensor};
    use burn_vision::{
        ConnectedComponents, Connectivity, MorphOptions, Morphology, Nms, NmsOptions,
    };

    use crate::Wgpu;

    fn floats<const N: usize>(rows: &[[f32; N]]) -> Tensor<Wgpu, 2> {
        Tensor::<Wgpu, 1>::from_floats(rows.as_flattened(), &Default::default())
            .reshape([rows.len(), N])
    }

    #[test]
    fn components_of_a_waiting_view_are_labelled() {
        let mask = floats(&[[1., 0.], [1., 0.], [0., 1.]])
            .transpose()
            .greater_elem(0);
        for (connectivity, last) in [(Connectivity::Four, 2), (Connectivity::Eight, 1)] {
            let labels = mask.clone().connected_components(connectivity).into_data();
            assert_eq!(labels.to_vec::<i32>().unwrap(), [1, 1, 0, 0, 0, last]);
        }
    }

    #[test]
    fn an_image_is_dilated() {
        let image = (floats(&[[0., 0., 3., 0., 0., 1.]]) * 2).unsqueeze_dim::<3>(2);
        let kernel = Tensor::<Wgpu, 2, Bool>::full([1, 3], true, &image.device());
        let dilated = image.dilate(kernel, MorphOptions::default()).into_data();
        assert_eq!(dilated.to_vec::<f32>().unwrap(), [0., 6., 6., 6., 2., 2.]);
    }

    #[test]
    fn overlapping_boxes_are_suppressed() {
        let boxes = floats(&[[0., 0., 10., 10.], [0., 0., 10., 9.], [20., 20., 30., 30.]]);
        let scores = floats(&[[0.5, 0.9, 0.7]]).flatten(0, 1);
        let kept = boxes.nms(scores, NmsOptions::default()).into_data();
        assert_eq!(kept.to_vec::<i32>().unwrap(), [1, 2]);
    }
}
