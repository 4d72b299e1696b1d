use super::*;

impl<B: Inner> BoolTensorOps<Self> for Jet<B> {
    reductions! {
        bool_any, bool_any_dim => Any;
        bool_all, bool_all_dim => All;
    }

    elementwise! {
        bool_not(x) => Elementwise::Scalar(Binary::Equal, false.into());
        bool_and(a, b) => Elementwise::Binary(Binary::Mul);
        bool_or(a, b) => Elementwise::Or;
        bool_equal(a, b) => Elementwise::Binary(Binary::Equal);
        bool_equal_elem(a; b: Scalar) => Elementwise::Scalar(Binary::Equal, b);
        bool_mask_fill(x, mask; value: Scalar) => Elementwise::MaskFill(value);
        bool_mask_where(x, mask, value) => Elementwise::MaskWhere;
    }

    casts! {
        bool_into_float => FloatDType;
        bool_into_int => IntDType;
    }

    constants! {
        BoolDType:
        bool_zeros() => false.into();
        bool_ones() => true.into();
    }

    indexing! {
        bool_gather => gather;
        bool_select => select;
        bool_scatter_or => scatter(Max);
        bool_select_or => select_assign(Max);
    }

    of_every_kind! {
        BoolDType: bool_empty, bool_from_data, bool_into_data, bool_device, bool_to_device,
        bool_reshape, bool_permute, bool_swap_dims, bool_expand, bool_unfold, bool_flip,
        bool_slice, bool_slice_assign, bool_repeat_dim, bool_cat
    }
}
