//! burn's normalisation modules with their gradients: `(norm(x) * m).sum()`.

use anyhow::{Result, ensure};
use burn::{
    module::Param,
    nn::{GroupNormConfig, LayerNormConfig, RmsNormConfig},
    tensor::{Distribution, Tensor, backend::AutodiffBackend},
};

use super::{
    Outputs, Workload, gradient,
    inputs::{CENTRED, Inputs},
    lanes::{Lane, Lanes},
    layers::EPSILON,
    leaf,
    parameters::unread,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::{Host, total},
};

type Norm<B> = Box<dyn Fn(Tensor<B, 3>) -> Tensor<B, 3>>;

pub fn train<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let shape @ [_, middle, last] = case.dims()?;
    let (channels, area, groups) = match case.op.as_str() {
        "group_norm_train" => (middle, last, case.params::<1>()?[0]),
        _ => (last, 1, 1),
    };
    ensure!(
        channels.is_multiple_of(groups),
        "the groups do not divide the channels"
    );
    // The gradient has terms through the mean and through the variance. They are as large as the
    // rest only if `x` and the gains are off centre, and `m` goes with `x`.
    let (x, host_x) = inputs.float(shape, Distribution::Uniform(-0.5, 1.5));
    let m = inputs.float(shape, CENTRED).0 + x.clone();
    let (gamma, gain) = inputs.float([channels], Distribution::Uniform(0.5, 1.5));
    let shifts = (case.op != "rms_norm_train").then(|| inputs.float([channels], CENTRED));
    let (beta, shift) = shifts.unzip();
    let [gamma, beta] =
        [Some(gamma), beta].map(|x| x.map(|x| Param::from_tensor(leaf::<A, 1>(&x))));
    let leaves = Vec::from_iter(gamma.iter().chain(&beta).map(Param::val));

    let norm: Norm<A> = match (case.op.as_str(), gamma) {
        ("rms_norm_train", Some(gamma)) => {
            let mut norm = RmsNormConfig::new(channels).init(&inputs.device);
            norm.gamma = gamma;
            Box::new(move |x| norm.forward(x))
        }
        ("layer_norm_train", Some(gamma)) => {
            let mut norm = LayerNormConfig::new(channels).init(&inputs.device);
            (norm.gamma, norm.beta) = (gamma, beta);
            Box::new(move |x| norm.forward(x))
        }
        (_, gamma) => {
            let mut norm = GroupNormConfig::new(groups, channels).init(&inputs.device);
            (norm.gamma, norm.beta) = (gamma, beta);
            Box::new(move |x| norm.forward(x))
        }
    };
    let operands = Operands {
        x: host_x,
        m: unread(m.clone()),
        gain,
        shift,
        run: channels / groups * area,
        area,
    };
    let call = move || -> Outputs {
        let x = leaf::<A, 3>(&x);
        let loss = (norm(x.clone()) * Tensor::from_inner(m.clone())).sum();
        let gradients = loss.backward();
        let mut outputs: Outputs = vec![Box::new(loss.inner()), gradient(&x, &gradients)];
        outputs.extend(leaves.iter().map(|leaf| gradient(leaf, &gradients)));
        outputs
    };
    Ok(Workload::new(inputs.traffic(), call, move |_| {
        operands.expected()
    }))
}

struct Operands {
    x: Host,
    m: Host,
    gain: Host,
    /// With no shift the runs are not centred either, as in `RmsNorm`.
    shift: Option<Host>,
    /// How many consecutive elements are normalised together.
    run: usize,
    /// How many consecutive elements have the same gain.
    area: usize,
}

impl Operands {
    /// The loss, and its gradients in `x`, the gains and the shifts.
    fn expected(&self) -> Vec<Expected> {
        let &Self {
            ref x,
            ref m,
            ref gain,
            ref shift,
            run,
            area,
        } = self;
        let (lanes, channels) = (Lanes::along(&[x.elements() / run, run], 1), gain.elements());
        let mean = |lane: Lane, term: &(dyn Fn(usize) -> f64 + Sync)| {
            total(run, |step| term(lane.position(step))) / run as f64
        };
        let centring = f64::from(shift.is_some());
        let statistics = Vec::from_iter((0..lanes.count()).map(|index| {
            let centre = centring * mean(lanes.lane(index), &|at| x.at(at));
            let variance = mean(lanes.lane(index), &|at| (x.at(at) - centre).powi(2));
            (centre, (variance + EPSILON).sqrt().recip())
        }));
        let standard = |at: usize| (x.at(at) - statistics[at / run].0) * statistics[at / run].1;
        let channel = |at: usize| at / area % channels;
        let slope = |at| m.at(at) * gain.at(channel(at));

        let loss = Reference::sum(x.elements(), |at| {
            let shift = shift.as_ref().map_or(0.0, |shift| shift.at(channel(at)));
            slope(at) * standard(at) + m.at(at) * shift
        });
        let of_x = lanes.mapped(|lane| {
            let of_mean = centring * mean(lane, &slope);
            let of_variance = mean(lane, &|at| slope(at) * standard(at));
            let factor = statistics[lane.position(0) / run].1;
            move |at| {
                let value = slope(at) - of_mean - standard(at) * of_variance;
                let scale = 1.0 + slope(at).abs();
                Reference { value, scale }.times(factor)
            }
        });
        let by_channel = |name, term: &(dyn Fn(usize) -> f64 + Sync)| {
            let count = x.elements() / channels;
            Expected::sampled(name, x.dtype(), &[channels], count, |channel| {
                Reference::sum(count, |i| {
                    term((i / area * channels + channel) * area + i % area)
                })
            })
        };
        let mut expected = vec![
            Expected::scalar("loss", x.dtype(), loss),
            Expected::new("gradient", x.dtype(), x.shape(), of_x),
            by_channel("gain's gradient", &|at| m.at(at) * standard(at)),
        ];
        expected.extend(
            shift
                .iter()
                .map(|_| by_channel("shift's gradient", &|at| m.at(at))),
        );
        expected
    }
}
