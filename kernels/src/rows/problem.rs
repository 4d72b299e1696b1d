use cubecl::ir::ElemType;

use crate::{Error, Layout, dtype, error::ensure, layout::Geometry, transform::Source};

/// The shortest odd row whose result is pitched if its input is, so that both take vectors.
const PITCHED_ROW: usize = 64;
const SECTOR_BYTES: usize = 32;

/// A checked expression over rows, in normal form.
#[derive(Debug, Clone)]
pub struct Problem {
    pub(super) source: Source,
    /// The source's tensors, and then the output unless it is picked.
    pub(super) geometry: Geometry,
    pub(super) output: Layout,
    /// Whether the output has one element of each row: the expression's pick, or else the first.
    pub(super) picked: bool,
    /// A compact tensor with an element for each row.
    per_row: Layout,
    /// The layout of each of the expression's totals, if they are results too.
    pub(super) totals: Option<Layout>,
}

impl Problem {
    /// Every element of `source`, whose rows lie along `axis`.
    ///
    /// The axes of the result lie in memory in the order of the input's. It is compact, unless the
    /// input has long, odd and pitched rows.
    pub fn new(source: Source, axis: usize) -> Result<Self, Error> {
        Self::along(source, &[axis], false)
    }

    /// The same for rows that span `axis` and all after it.
    pub fn spanning(source: Source, axis: usize) -> Result<Self, Error> {
        let axes = Vec::from_iter(axis..source.shape.len().max(axis + 1));
        Self::along(source, &axes, false)
    }

    /// The element of each row of `source` that its expression picks; NaN where the row has none.
    pub fn picked(source: Source, axis: usize) -> Result<Self, Error> {
        let picks = source.expression.picks().is_some();
        ensure!(picks, Problem, "the expression picks no element");
        Self::along(source, &[axis], true)
    }

    /// The first element of each row of `source`, for an expression that ends in its row's totals.
    pub fn first(source: Source, axis: usize) -> Result<Self, Error> {
        let picks = source.expression.picks().is_some();
        ensure!(!picks, Problem, "the expression picks an element");
        Self::along(source, &[axis], true)
    }

    /// Every element of a `source` that takes no notice of rows.
    pub fn elementwise(source: Source) -> Result<Self, Error> {
        let plain = source.expression.is_elementwise();
        ensure!(plain, Problem, "the expression needs an axis");
        source.check(&[])?;
        // The rows are the longest runs that are unbroken in every tensor.
        let (shape, tensors) = (&source.shape, &source.tensors);
        let order = Geometry::order(shape, tensors);
        let run = Geometry::new(shape, tensors, tensors.len(), &order).reduced[0].len;
        let len = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
        let first = (0..order.len()).find(|&first| len(&order[first..]) == run);
        Self::along(source, &order[first.unwrap_or(0)..], false)
    }

    /// Makes each total of the expression a result too, with an element of `dtype` for each row.
    pub fn with_totals(self, dtype: ElemType) -> Self {
        let per_row = self.per_row.clone();
        Self {
            totals: Some(Layout { dtype, ..per_row }),
            ..self
        }
    }

    fn along(source: Source, axes: &[usize], picked: bool) -> Result<Self, Error> {
        source.check(axes)?;
        let (dtype, shape, inputs) = (source.dtype, &source.shape, source.tensors.len());
        ensure!(
            dtype::widened(dtype) == dtype::F32,
            Problem,
            "rows take f32, f16 or bf16, not {dtype}"
        );
        if let Some(picks) = source.expression.picks() {
            let fits = |picks: &Layout| {
                picks.dtype.is_int() && axes.iter().all(|&axis| picks.shape[axis] == 1)
            };
            ensure!(
                source.tensors.get(picks).is_some_and(fits),
                Problem,
                "picks must be integers, one for each row"
            );
        }
        let order = Geometry::order(shape, &source.tensors);
        let mut rows = shape.clone();
        axes.iter().for_each(|&axis| rows[axis] = 1);
        let per_row = Layout::ordered(dtype, &rows, &order);

        let mut tensors = source.tensors.clone();
        let output = match picked {
            true => per_row.clone(),
            false => {
                tensors.push(whole_output(&source, axes, &order));
                tensors[inputs].clone()
            }
        };
        Ok(Self {
            geometry: Geometry::new(shape, &tensors, inputs, axes),
            totals: None,
            source,
            output,
            picked,
            per_row,
        })
    }
}

/// The layout of a result with all of `source`'s elements, whose axes lie in `order`.
fn whole_output(source: &Source, axes: &[usize], order: &[usize]) -> Layout {
    let (dtype, shape) = (source.dtype, &source.shape);
    let mut allocated = shape.clone();
    let vector = 16 / dtype.size();
    if let Some(inner) = source.innermost_axis()
        && axes.contains(&inner)
        && shape[inner] >= PITCHED_ROW
        && !shape[inner].is_multiple_of(vector)
    {
        let lead = &source.tensors[Geometry::lead(shape, &source.tensors)];
        let mut outer = (0..shape.len()).filter(|&axis| axis != inner && shape[axis] > 1);
        let aligned = |axis: usize| lead.strides[axis].is_multiple_of(vector);
        if outer.clone().next().is_some() && lead.strides[inner] == 1 && outer.all(aligned) {
            allocated[inner] = shape[inner].next_multiple_of(SECTOR_BYTES / dtype.size());
        }
    }
    Layout {
        shape: shape.clone(),
        ..Layout::ordered(dtype, &allocated, order)
    }
}
