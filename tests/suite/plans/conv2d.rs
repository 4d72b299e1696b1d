use burn::tensor::DType;
use burn_jet_kernels::conv2d::{Options, Plan, Problem, Tile, launch};

use super::{layout, read, upload};
use crate::{
    reference::Convolution,
    suite::{
        compare::Tolerance,
        harness::{FLOATS, Skippable, client, limits},
        tensors::random,
    },
};

trials! {
    every_direct_plan_convolves for FLOATS,
    every_tile_convolves for FLOATS,
}

/// Dense convolutions whose sizes divide no tile and no vector, and one whose sizes do.
fn dense() -> [Convolution; 4] {
    [
        Convolution::plain([1, 104, 14, 14], 208, 1),
        Convolution {
            padding: [1, 1],
            ..Convolution::plain([2, 16, 8, 8], 64, 3)
        },
        Convolution {
            stride: [2, 2],
            padding: [3, 3],
            ..Convolution::plain([3, 3, 17, 15], 7, 7)
        },
        Convolution {
            kernel: [2, 3],
            stride: [3, 1],
            padding: [4, 1],
            dilation: [2, 3],
            ..Convolution::plain([2, 13, 9, 11], 34, 1)
        },
    ]
}

/// Runs the plans that suit the convolution, on planar and on channels-last tensors.
fn check(sizes: Convolution, dtype: DType, plans: &[Plan], tolerance: impl Fn(usize) -> Tolerance) {
    let Convolution {
        stride,
        padding,
        dilation,
        groups,
        ..
    } = sizes;
    let options = Options {
        stride,
        padding,
        dilation,
        groups,
    };
    let problem = Problem::new(dtype.into(), sizes.input, sizes.weight(), options).unwrap();
    let input = random(&sizes.input, -1.0, 1.0, dtype, 7);
    let weight = random(&sizes.weight(), -1.0, 1.0, dtype, 8);
    let bias = random(&[sizes.filters], -1.0, 1.0, dtype, 9);
    let expected = sizes.apply(&input, &weight, Some(&bias));
    let suited: Vec<_> = plans
        .iter()
        .filter(|plan| plan.check(&problem, &limits()).is_ok())
        .collect();
    assert!(!suited.is_empty());

    let bias = upload(&bias, dtype, layout(dtype, &bias.shape, &[0], 0));
    for (order, gap) in [([0, 1, 2, 3], 1), ([0, 2, 3, 1], 0), ([0, 2, 3, 1], 8)] {
        let [input, weight] = [&input, &weight]
            .map(|array| upload(array, dtype, layout(dtype, &array.shape, &order, gap)));
        for plan in &suited {
            let output = launch(
                &client(),
                &limits(),
                &problem,
                plan,
                [&input, &weight],
                Some(&bias),
            )
            .unwrap();
            tolerance(problem.depth()).check_case(
                &read(output, dtype),
                &expected,
                (sizes, plan, order),
            );
        }
    }
}

fn every_direct_plan_convolves(dtype: DType) {
    let grouped = |channels, filters, groups| Convolution {
        groups,
        padding: [1, 1],
        ..Convolution::plain([2, channels, 6, 7], filters, 3)
    };
    let plans = [(1, 1), (1, 4), (2, 4), (4, 4), (8, 4)]
        .map(|(filters, pixels)| Plan::Direct { filters, pixels });
    for sizes in dense()
        .into_iter()
        .chain([grouped(8, 8, 8), grouped(4, 8, 4), grouped(6, 16, 2)])
    {
        check(sizes, dtype, &plans, |depth| {
            Tolerance::of_sum(dtype, depth, 1.0)
        });
    }
}

fn every_tile_convolves(dtype: DType) -> Skippable {
    if !limits().tensor_cores {
        return Err("the device has no tensor cores");
    }
    let plans = Tile::CHOICES.map(Plan::Gemm);
    for sizes in dense() {
        check(sizes, dtype, &plans, |depth| match dtype {
            DType::F32 => Tolerance::of_rounded_sum(dtype, DType::F16, depth, 1.0),
            _ => Tolerance::of_sum(dtype, depth, 1.0),
        });
    }
    Ok(())
}
