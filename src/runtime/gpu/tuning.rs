//! Keeps burn's autotuner from kernels that give wrong results. This can go when burn has cubek 0.3.1.
//!
//! cubek 0.2's matmuls of two stages round an odd number of stages up without a bounds check, and so add what
//! lies behind each row. They are refused, and the tuner then takes the fastest of the others.

/// Begins our name for a runtime. The tuner keeps its choices under that name, and stock burn's may be those kernels.
pub(super) const PREFIX: &str = "jet-";

/// Why the kernel of this type must not run, if it must not.
pub(super) fn refusal(kernel: &str) -> Option<String> {
    let is_faulty = kernel.contains("cubek_matmul::components::global::multi_stage::");
    is_faulty.then(|| "burn's matmul of two stages may read past its rows".into())
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn_backend::{
        DType, TensorData,
        ops::{FloatTensorOps, IntTensorOps},
    };
    use burn_cubecl::tensor::CubeTensor;
    use cubecl::future::block_on;
    use cubek::{
        matmul::{
            definition::MatmulElems,
            launch::{Strategy, launch_ref},
        },
        std::InputBinding,
    };

    use crate::{
        Wgpu,
        runtime::{Engine, Outcome, Primitive},
    };

    /// The outcome of a product by one of burn's strategies.
    fn outcome_of(strategy: Strategy) -> Outcome {
        let ones = |shape: [usize; 2]| {
            <Wgpu>::float_ones(shape.into(), &Default::default(), DType::F32.into())
        };
        let [a, b, product] = [[64, 24], [24, 64], [64, 64]].map(ones);
        let (device, outcome) = (a.device(), Outcome::default());
        let [a, b, product] = [a, b, product].map(|tensor| tensor.into_value().tensor.into_plain());
        let input = |tensor: CubeTensor<_>| InputBinding::new(tensor.binding(), DType::F32.into());
        let mut types = MatmulElems::from_single_dtype(cubecl::ir::Type::new(DType::F32.into()));
        let launch = || {
            launch_ref(
                &strategy,
                device.client(),
                input(a),
                input(b),
                product.binding(),
                &mut types,
            )
        };
        device
            .operate("matmul", Vec::new(), &outcome, launch)
            .unwrap();
        device.wait();
        outcome
    }

    #[test]
    fn only_the_matmuls_of_two_stages_are_refused() {
        assert!(
            outcome_of(Strategy::SimpleUnit(Default::default()))
                .check()
                .is_ok()
        );
        let error = outcome_of(Strategy::DoubleUnit(Default::default()))
            .check()
            .unwrap_err();
        assert!(error.to_string().contains("two stages"), "{error}");
    }

    /// With the feature `autotune`, this meets the refusals.
    #[test]
    fn a_product_of_integers_ends_with_its_rows() {
        let ones = |shape: [usize; 2]| {
            <Wgpu>::int_ones(shape.into(), &Default::default(), DType::I32.into())
        };
        let product = <Wgpu>::int_matmul(ones([64, 24]), ones([24, 64]));
        let expected = TensorData::new(vec![24; 64 * 64], [64, 64]);
        assert_eq!(block_on(<Wgpu>::int_into_data(product)).unwrap(), expected);
    }
}
