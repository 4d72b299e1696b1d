//! A cache takes its next tokens in one launch.

use burn::{prelude::*, tensor::DType};

use super::{
    compare::Tolerance,
    harness::{FLOATS, layout_calls},
    tensors::{floats, random, read},
};
use crate::reference::Array;

trials! {
    any_outer_axis_of_any_view_is_joined for FLOATS,
}

fn any_outer_axis_of_any_view_is_joined(dtype: DType) {
    for (axis, width, tokens) in [(2, 64, 1), (2, 6, 3), (1, 8, 2), (0, 12, 1), (2, 7, 1)] {
        let (shape, mut added) = ([2, 3, 37, width], [2, 3, 37, width]);
        added[axis] = tokens;
        let cache = random(&shape, -1.0, 1.0, dtype, 1);
        // As a projection leaves them, with the heads inside the places.
        let new = random(&[added[0], added[2], added[1], width], -1.0, 1.0, dtype, 2);
        let parts = vec![
            floats::<4>(&cache, dtype),
            floats::<4>(&new, dtype).swap_dims(1, 2),
        ];
        let (joined, calls) = layout_calls(|| read(Tensor::cat(parts, axis)));
        let plan = if width % 2 == 0 {
            "both at once"
        } else {
            "part by part"
        };
        assert_eq!(calls, [format!("cat: jet: {plan}")]);
        let expected = Array::from_fn(&joined.shape, |at| {
            match at[axis].checked_sub(shape[axis]) {
                None => cache.at(at),
                Some(place) => {
                    let mut at = at.to_vec();
                    at[axis] = place;
                    new.at(&[at[0], at[2], at[1], at[3]])
                }
            }
        });
        assert_eq!(joined.shape[axis], shape[axis] + tokens);
        Tolerance::EXACT.check_case(&joined, &expected, (axis, width));
    }
}
