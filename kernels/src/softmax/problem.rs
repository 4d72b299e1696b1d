use crate::{Error, Layout, dtype, error::ensure, layout::Geometry, transform::Source};

/// Which function of a row is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// `exp(x - max) / sum`.
    Softmax,
    /// `(x - max) - ln(sum)`, in that order, so that a large maximum does not swallow the log.
    LogSoftmax,
}

/// A checked softmax, in normal form.
#[derive(Debug, Clone)]
pub struct Problem {
    pub(super) source: Source,
    pub(super) axis: usize,
    pub(super) form: Form,
    /// The source's tensors, and then the output.
    pub(super) geometry: Geometry,
    pub(super) output: Layout,
    pub(super) statistics: Option<Layout>,
}

impl Problem {
    /// The softmax of `source` along `axis`. The result is compact, and its axes lie in memory in
    /// the order of the input's.
    ///
    /// With `statistics`, each row's maximum and its sum of exponentials are results too.
    pub fn new(source: Source, axis: usize, form: Form, statistics: bool) -> Result<Self, Error> {
        source.check(&[axis])?;
        let dtype = source.dtype;
        ensure!(
            dtype::widened(dtype) == dtype::F32,
            Problem,
            "softmax takes f32, f16 or bf16, not {dtype}"
        );
        let order = Geometry::order(&source.shape, &source.tensors);
        let output = Layout::ordered(dtype, &source.shape, &order);
        let mut tensors = source.tensors.clone();
        tensors.push(output.clone());
        let mut per_row = source.shape.clone();
        per_row[axis] = 1;
        Ok(Self {
            geometry: Geometry::new(&source.shape, &tensors, source.tensors.len(), &[axis]),
            statistics: statistics.then(|| Layout::ordered(dtype, &per_row, &order)),
            source,
            axis,
            form,
            output,
        })
    }
}
