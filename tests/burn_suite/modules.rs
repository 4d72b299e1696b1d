//! The modules of burn's suite that compile against burn 0.21. `docs/testing.md` lists the others.

macro_rules! expand {
    ($suite:ident: $($module:ident)*) => {$($suite::$module!();)*};
}

macro_rules! tensor_modules {
    () => {
        expand! {
            burn_tensor_suite:
            testgen_abs testgen_add testgen_affine_grid testgen_aggregation testgen_all_op
            testgen_any testgen_arange testgen_arange_step testgen_arg testgen_argwhere_nonzero
            testgen_bitwise testgen_bool testgen_cartesian_grid testgen_cast testgen_cat
            testgen_ceil testgen_clamp testgen_close testgen_cos testgen_cosh
            testgen_cosine_similarity testgen_cov testgen_create_like testgen_cross testgen_cummax
            testgen_cummin testgen_cumprod testgen_cumsum testgen_diag testgen_display testgen_div
            testgen_dot testgen_erf testgen_exp testgen_expand testgen_eye testgen_finite
            testgen_flatten testgen_flip testgen_floor testgen_fmod testgen_full testgen_gelu
            testgen_glu testgen_grid_sample testgen_hard_sigmoid testgen_inf testgen_init
            testgen_iter_dim testgen_leaky_relu testgen_log testgen_log1p testgen_log_sigmoid
            testgen_mask testgen_matmul testgen_maxmin testgen_meshgrid testgen_mish
            testgen_module_adaptive_avg_pool1d testgen_module_adaptive_avg_pool2d
            testgen_module_avg_pool1d testgen_module_avg_pool2d testgen_module_bicubic_interpolate
            testgen_module_bilinear_interpolate testgen_module_conv1d testgen_module_conv2d
            testgen_module_conv3d testgen_module_conv_transpose1d testgen_module_conv_transpose2d
            testgen_module_conv_transpose3d testgen_module_deform_conv2d testgen_module_forward
            testgen_module_linear testgen_module_max_pool1d testgen_module_max_pool2d
            testgen_module_nearest_interpolate testgen_movedim testgen_mul testgen_nan testgen_neg
            testgen_one_hot testgen_outer testgen_padding testgen_permute testgen_powf
            testgen_powf_scalar testgen_prelu testgen_primitive testgen_prod testgen_random
            testgen_recip testgen_relu testgen_remainder testgen_repeat testgen_repeat_dim
            testgen_reshape testgen_roll testgen_round testgen_sigmoid testgen_sign testgen_silu
            testgen_sin testgen_sinh testgen_slice testgen_slice_assign testgen_softmax
            testgen_softmin testgen_softplus testgen_sort_argsort testgen_split testgen_sqrt
            testgen_square testgen_squeeze testgen_stack testgen_sub testgen_take testgen_tan
            testgen_tanh testgen_tanh_activation testgen_topk testgen_trace testgen_transpose
            testgen_tri testgen_tri_mask testgen_trunc testgen_unfold testgen_var
            testgen_vector_norm
        }
    };
}

macro_rules! quantization_modules {
    () => {
        expand! {
            burn_tensor_suite:
            testgen_calibration testgen_q_abs testgen_q_add testgen_q_aggregation testgen_q_all
            testgen_q_any testgen_q_arg testgen_q_cat testgen_q_ceil testgen_q_chunk testgen_q_clamp
            testgen_q_cos testgen_q_cosh testgen_q_div testgen_q_erf testgen_q_exp testgen_q_expand
            testgen_q_flip testgen_q_floor testgen_q_log testgen_q_log1p testgen_q_map_comparison
            testgen_q_mask testgen_q_matmul testgen_q_maxmin testgen_q_mul testgen_q_narrow
            testgen_q_neg testgen_q_permute testgen_q_powf testgen_q_powf_scalar testgen_q_recip
            testgen_q_remainder testgen_q_repeat_dim testgen_q_reshape testgen_q_round testgen_q_sin
            testgen_q_sinh testgen_q_slice testgen_q_sort_argsort testgen_q_split testgen_q_sqrt
            testgen_q_stack testgen_q_sub testgen_q_tan testgen_q_tanh testgen_q_topk
            testgen_q_transpose testgen_scheme
        }
    };
}

macro_rules! autodiff_modules {
    () => {
        expand! {
            burn_autodiff_suite:
            testgen_ad_abs testgen_ad_adaptive_avg_pool1d testgen_ad_adaptive_avg_pool2d
            testgen_ad_add testgen_ad_aggregation testgen_ad_avg_pool1d testgen_ad_avg_pool2d
            testgen_ad_broadcast testgen_ad_cat testgen_ad_ceil testgen_ad_complex testgen_ad_conv1d
            testgen_ad_conv2d testgen_ad_conv3d testgen_ad_conv_transpose1d
            testgen_ad_conv_transpose2d testgen_ad_conv_transpose3d testgen_ad_cos testgen_ad_cross
            testgen_ad_cross_entropy_loss testgen_ad_cummax testgen_ad_cummin testgen_ad_cumprod
            testgen_ad_cumsum testgen_ad_deform_conv2d testgen_ad_div testgen_ad_erf testgen_ad_exp
            testgen_ad_expand testgen_ad_flip testgen_ad_floor testgen_ad_gelu testgen_ad_log
            testgen_ad_log1p testgen_ad_log_sigmoid testgen_ad_mask testgen_ad_matmul
            testgen_ad_max_pool1d testgen_ad_max_pool2d testgen_ad_maxmin testgen_ad_mul
            testgen_ad_multithread testgen_ad_nearest_interpolate testgen_ad_neg testgen_ad_nonzero
            testgen_ad_permute testgen_ad_powf testgen_ad_recip testgen_ad_relu testgen_ad_remainder
            testgen_ad_repeat_dim testgen_ad_reshape testgen_ad_round testgen_ad_sigmoid
            testgen_ad_sign testgen_ad_sin testgen_ad_slice testgen_ad_slice_assign
            testgen_ad_softmax testgen_ad_sort testgen_ad_sqrt testgen_ad_sub testgen_ad_tanh
            testgen_ad_transpose testgen_bridge testgen_checkpoint testgen_gradients
            testgen_memory_management testgen_module_backward
        }
    };
}
