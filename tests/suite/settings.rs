//! `Config`, strict mode, the report and `tracing`.

use burn::{
    nn::loss::BinaryCrossEntropyLossConfig,
    tensor::{DType, activation::softmax, module::conv2d, ops::ConvOptions},
};
use burn_jet::{Config, Family};

use super::{
    child,
    compare::Tolerance,
    harness::{assert_panics, by_kernels, device, plan, traced, without},
    tensors::{floats, ints, random, read, row, values},
};
use crate::{Jet, reference::Array};

trials! {
    a_disabled_family_goes_to_burn_with_the_same_result,
    every_disabled_reduction_goes_to_burn_with_the_same_result,
    a_reduction_keeps_the_settings_of_its_call,
    strict_mode_panics_where_there_is_no_kernel for [DType::F64],
    the_environment_reaches_the_report_and_tracing,
    a_bad_variable_is_named,
}

const FAMILIES: [(Family, &str); 4] = [
    (Family::Reduce, "sum"),
    (Family::Softmax, "softmax"),
    (Family::Loss, "bce"),
    (Family::Conv2d, "conv2d"),
];

/// One call of each family.
fn one_of_each() -> [Array; 4] {
    let x = floats::<4>(&random(&[1, 2, 4, 4], 0.1, 0.9, DType::F32, 1), DType::F32);
    let targets = ints::<4>(&random(&[1, 2, 4, 4], 0.0, 2.0, DType::I32, 2), DType::I32);
    [
        read(x.clone().sum_dim(3)),
        read(softmax(x.clone(), 3)),
        read(
            BinaryCrossEntropyLossConfig::new()
                .init::<Jet>(&device())
                .forward(x.clone(), targets),
        ),
        read(conv2d(
            x.clone(),
            x,
            None,
            ConvOptions::new([1, 1], [1, 1], [1, 1], 1),
        )),
    ]
}

fn a_disabled_family_goes_to_burn_with_the_same_result() {
    let expected = by_kernels(&FAMILIES.map(|(_, operator)| operator), one_of_each);
    for (family, operator) in FAMILIES {
        Config::default().strict(true).disable(family).install();
        let (actual, calls) = without(family, || traced(one_of_each));
        let fallbacks: Vec<_> = calls.iter().filter(|call| call.contains("burn")).collect();
        assert_eq!(
            fallbacks,
            [&format!("{operator}: burn: the family is disabled")]
        );
        for (actual, expected) in actual.iter().zip(&expected) {
            Tolerance::of(DType::F32).check_case(actual, expected, family);
        }
    }
}

fn every_disabled_reduction_goes_to_burn_with_the_same_result() {
    let input = Array::new(&[2, 3], [1.0, 5.0, 2.0, 4.0, 0.0, 3.0]);
    let reductions = || {
        let (x, n) = (
            floats::<2>(&input, DType::F32),
            ints::<2>(&input, DType::I32),
        );
        let (smallest, place) = x.clone().min_dim_with_indices(1);
        [
            values((x.clone() * 2).sum_dims(&[0, 1])),
            values(x.clone().mean()),
            values(x.clone().argmax(0)),
            values(smallest),
            values(place),
            values(x.clone().all_dim(1)),
            values(x.greater_elem(4).any_dim(1)),
            values(n.clone().prod_dim(0)),
            values(n.argmin(1)),
        ]
    };
    let expected = reductions();
    Config::default().disable(Family::Reduce).install();
    assert_eq!(without(Family::Reduce, reductions), expected);
}

fn a_reduction_keeps_the_settings_of_its_call() {
    let (mean, calls) = traced(|| {
        let mean = row(&[1.0, 7.0], DType::F32).sum() / 2;
        let disable = || Config::default().disable(Family::Reduce).install();
        std::thread::spawn(disable).join().unwrap();
        values(mean)
    });
    assert_eq!(mean, [4.0]);
    assert_eq!(
        calls,
        [format!("sum: jet: {}, transform on store", plan("rows"))]
    );
}

fn strict_mode_panics_where_there_is_no_kernel(dtype: DType) {
    let x = || row(&[2.0, 3.0], dtype).reshape([1, 1, 1, 2]);
    let convolve = || conv2d(x(), x(), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
    let (result, calls) = traced(convolve);
    assert_eq!(calls, ["conv2d: burn: no kernel for f64"]);
    assert_eq!(values(result), [13.0]);
    Config::default().strict(true).install();
    assert_panics(&["conv2d", "strict mode", "no kernel for f64"], convolve);
}

/// The environment is read once in a process, so its tests run this in another.
pub fn report_and_log() {
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    for _ in 0..2 {
        let x = row(&[1.0, 2.0], DType::F32);
        assert_eq!(values(softmax(x, 0).sum().cumsum(0).round()), [1.0]);
    }
    println!("{}", burn_jet::report());
}

fn the_environment_reaches_the_report_and_tracing() {
    let (success, report, log) = child::run("report", &[("BURN_JET_DISABLE", "SoftMax,layout")]);
    assert!(success, "{log}");
    let table = "\
| family      | operator    | calls | computed by                        |
|-------------|-------------|-------|------------------------------------|
| reduce      | sum         |     2 | jet: rows                          |
| softmax     | softmax     |     2 | burn: the family is disabled       |
| elementwise | elementwise |     2 | jet: straight, 1 operation on load |
| other       | cumsum      |     2 | burn: not replaced                 |
";
    let table = table.replace("rows    ", &format!("{:8}", plan("rows")));
    assert_eq!(report, table.replace("straight", plan("straight")));
    for event in [
        "first call family=reduce operator=\"sum\"",
        "fallback family=softmax",
    ] {
        assert_eq!(log.matches(event).count(), 1, "{log}");
    }
}

fn a_bad_variable_is_named() {
    let (success, _, log) = child::run("report", &[("BURN_JET_STRICT", "maybe")]);
    assert!(
        !success && log.contains("BURN_JET_STRICT cannot be \"maybe\": it takes 1"),
        "{log}"
    );
}
