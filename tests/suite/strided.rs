//! Arithmetic, matmul, reshapes and reads of views.

use burn::{
    prelude::*,
    tensor::{BasicOps, DType, Numeric},
};
use burn_jet::{Config, Family};
use proptest::{prelude::*, sample::select};

use super::{
    compare::{Tolerance, stored},
    harness::{layout_calls, plan, property, without},
    tensors::{floats, ints, random, read, upload},
};
use crate::{Jet, reference::Array};

trials! {
    float_arithmetic_takes_any_mix_of_views for [DType::F32, DType::F16, DType::BF16],
    int_arithmetic_takes_any_mix_of_views for [DType::I32, DType::I64, DType::I8],
    matmul_takes_any_mix_of_views,
    any_permutation_is_reshaped_and_read for [DType::F32, DType::BF16, DType::I32, DType::U8],
    a_permuted_mask_is_reshaped_and_read,
    transposed_operands_go_through_tiles,
    leading_axes_of_padded_rows_merge_without_a_copy,
}

const F32: DType = DType::F32;

/// How a tensor of three axes comes about.
#[derive(Debug, Clone)]
struct Recipe {
    order: Vec<usize>,
    /// The elements before it along each axis of the tensor that it is sliced from.
    margin: usize,
    flipped: Option<usize>,
    /// An axis of length 1, and whether it is expanded or left to broadcast.
    repeated: Option<(usize, bool)>,
}

fn recipes() -> impl Strategy<Value = Recipe> {
    let (axis, order) = (|| 0..3usize, Just(vec![0, 1, 2]).prop_shuffle());
    let repeated = prop::option::weighted(0.3, (axis(), any::<bool>()));
    let parts = (
        order,
        select(&[0, 0, 3][..]),
        prop::option::weighted(0.2, axis()),
        repeated,
    );
    parts.prop_map(|(order, margin, flipped, repeated)| Recipe {
        order,
        margin,
        flipped,
        repeated,
    })
}

impl Recipe {
    /// Values from 1 to 9, and the view of them.
    fn make<K: BasicOps<Jet>>(
        &self,
        full: [usize; 3],
        dtype: DType,
        seed: u64,
    ) -> (Array, Tensor<Jet, 3, K>) {
        let mut shape = full;
        if let Some((axis, _)) = self.repeated {
            shape[axis] = 1;
        }
        let whole = random(&shape.map(|len| len + self.margin), 1.0, 10.0, dtype, seed);
        let back = [0, 1, 2].map(|axis| self.order.iter().position(|&own| own == axis).unwrap());
        let mut view = upload::<Jet, 3, K>(&whole.permute(&self.order), dtype);
        if self.margin > 0 {
            view = view.slice([self.margin.., self.margin.., self.margin..]);
        }
        if let Some(axis) = self.flipped {
            view = view.flip([back[axis] as isize]);
        }
        view = view.permute(back);
        if let Some((_, true)) = self.repeated {
            (view, shape) = (view.expand(full), full);
        }
        let element = |at: &[usize]| {
            whole.at(&[0, 1, 2].map(|axis| {
                let len = whole.shape[axis] - self.margin;
                let at = at[axis] % len;
                self.margin
                    + if self.flipped == Some(axis) {
                        len - 1 - at
                    } else {
                        at
                    }
            }))
        };
        (Array::from_fn(&shape, element), view)
    }
}

fn shapes() -> impl Strategy<Value = [usize; 3]> {
    prop::array::uniform3(select(&[2, 7, 16][..]))
}

fn arithmetic<K: Numeric<Jet>>(dtype: DType)
where
    K::Elem: burn::tensor::Element,
{
    let cases = (shapes(), recipes(), recipes(), 0..4);
    property(24, cases, |(shape, first, second, op)| {
        let ((a, lhs), (b, rhs)) = (
            first.make::<K>(shape, dtype, 1),
            second.make(shape, dtype, 2),
        );
        let (actual, expected) = match op {
            0 => (lhs + rhs, a.zip(&b, |a, b| a + b)),
            1 => (lhs - rhs, a.zip(&b, |a, b| a - b)),
            2 => (lhs * rhs, a.zip(&b, |a, b| a * b)),
            _ => (lhs / rhs, a.zip(&b, |a, b| a / b)),
        };
        Tolerance::of(dtype).check(&read(actual), &expected.map(|value| stored(value, dtype)));
    });
}

fn float_arithmetic_takes_any_mix_of_views(dtype: DType) {
    arithmetic::<Float>(dtype);
}

fn int_arithmetic_takes_any_mix_of_views(dtype: DType) {
    arithmetic::<Int>(dtype);
}

fn matmul_takes_any_mix_of_views() {
    let whole = || {
        recipes().prop_map(|recipe| Recipe {
            repeated: recipe
                .repeated
                .map(|(axis, expanded)| (axis, expanded || axis > 0)),
            ..recipe
        })
    };
    property(
        10,
        (shapes(), whole(), whole()),
        |([batch, rows, depth], first, second)| {
            let (a, lhs) = first.make::<Float>([batch, rows, depth], F32, 1);
            let (b, rhs) = second.make([batch, depth, rows], F32, 2);
            Tolerance::of_sum(F32, depth, 200.0).check(&read(lhs.matmul(rhs)), &a.matmul(&b));
        },
    );
}

fn reshaped_and_read<K: BasicOps<Jet>>(dtype: DType) {
    Config::default().strict(true).install();
    property(
        12,
        (shapes(), recipes(), 0..4),
        |(shape, recipe, target)| {
            let (x, view) = recipe.make::<K>(shape, dtype, 3);
            let [a, b, c] = view.dims();
            let shape = [
                [a * b, c, 1, 1],
                [a, 1, b * c, 1],
                [1, a, b, c],
                [c, a, b, 1],
            ][target as usize];
            assert_eq!(
                read(view.clone().reshape(shape)),
                Array::new(&shape, x.values.clone())
            );
            assert_eq!(read(view), x);
        },
    );
}

fn any_permutation_is_reshaped_and_read(dtype: DType) {
    match dtype.is_float() {
        true => reshaped_and_read::<Float>(dtype),
        false => reshaped_and_read::<Int>(dtype),
    }
}

fn a_permuted_mask_is_reshaped_and_read() {
    Config::default().strict(true).install();
    let x = random(&[40, 24], -1.0, 1.0, F32, 4);
    let expected = x.permute(&[1, 0]).map(|x| f64::from(x > 0.0)).values;
    let mask = || floats::<2>(&x, F32).greater_elem(0).transpose();
    let (masks, calls) = layout_calls(|| [read(mask()), read(mask().reshape([-1]))]);
    assert_eq!(masks.map(|mask| mask.values), [expected.clone(), expected]);
    assert_eq!(
        calls,
        [
            "copy: jet: for read",
            "copy: jet: for reshape",
            &format!("read: jet: {}", plan("tiled")),
            &format!("reshape: jet: {}", plan("tiled"))
        ]
    );
}

fn transposed_operands_go_through_tiles() {
    for side in [64, 512] {
        let [a, b] = [1, 2].map(|seed| random(&[side, side], -99.0, 99.0, DType::I32, seed));
        let sum = a.zip(&b.permute(&[1, 0]), |a, b| 2.0 * (a + b));
        let both = || {
            let of_floats = (floats::<2>(&a, F32) + floats(&b, F32).transpose()) * 2;
            let of_ints = ints::<2>(&a, DType::I32) + ints(&b, DType::I32).transpose();
            [read(of_floats), read(of_ints * 2)]
        };
        Config::default().install();
        let (actual, calls) = layout_calls(both);
        assert_eq!(actual, [sum.clone(), sum.clone()]);
        let tiled = calls
            .iter()
            .filter(|call| call.starts_with(&format!("elementwise: jet: {}", plan("tiled"))));
        assert_eq!((tiled.count(), calls.len()), (2, 2), "{calls:?}");
        Config::default().disable(Family::Layout).install();
        assert_eq!(without(Family::Layout, both), actual);
    }
}

/// A slice that leaves out 512 bytes of each row is such a view on any device.
fn leading_axes_of_padded_rows_merge_without_a_copy() {
    let wide = random(&[3, 90, 1001 + 128], -1.0, 1.0, F32, 1);
    let rows = wide.along(2, 1001, <[f64]>::to_vec);
    let padded = floats::<3>(&wide, F32).slice(s![.., .., ..1001]);
    let (merged, calls) = layout_calls(|| padded.reshape([270, 1001]));
    assert!(calls.is_empty(), "{calls:?}");
    assert_eq!(read(merged).values, rows.values);
}
