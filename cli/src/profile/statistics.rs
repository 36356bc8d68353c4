//! How much two sets of repeats differ, and how sure that is.

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn logarithms(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.max(1e-9).ln()).collect()
}

/// The mean that [`change_percent`] compares.
pub fn geometric_mean(values: &[f64]) -> f64 {
    mean(&logarithms(values)).exp()
}

/// The variance of the mean.
fn uncertainty(values: &[f64]) -> f64 {
    let (centre, count) = (mean(values), values.len() as f64);
    values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (count - 1.0) / count
}

/// Student's t for a two-sided 95% interval. Degrees of freedom are rounded down, which widens it.
fn t_factor(freedom: f64) -> f64 {
    const BY_FREEDOM: [(f64, f64); 15] = [
        (60.0, 2.000),
        (30.0, 2.042),
        (20.0, 2.086),
        (15.0, 2.131),
        (12.0, 2.179),
        (10.0, 2.228),
        (9.0, 2.262),
        (8.0, 2.306),
        (7.0, 2.365),
        (6.0, 2.447),
        (5.0, 2.571),
        (4.0, 2.776),
        (3.0, 3.182),
        (2.0, 4.303),
        (0.0, 12.706),
    ];
    BY_FREEDOM.iter().find(|(least, _)| freedom + 1e-9 >= *least).map_or(0.0, |(_, factor)| *factor)
}

/// Half the width of the 95% interval of the mean, from two values on.
pub fn margin(values: &[f64]) -> Option<f64> {
    (values.len() > 1).then(|| t_factor(values.len() as f64 - 1.0) * uncertainty(values).sqrt())
}

/// The change from `old` to `new` in percent, and the ends of its 95% interval. This is Welch's
/// test on the logarithms, because noise grows with the figure. Each needs two values or more.
pub fn change_percent(old: &[f64], new: &[f64]) -> [f64; 3] {
    let [old, new] = [old, new].map(logarithms);
    let [old_part, new_part] =
        [&old, &new].map(|values| (uncertainty(values), values.len() as f64 - 1.0));
    let variance = old_part.0 + new_part.0;
    let freedom =
        variance.powi(2) / (old_part.0.powi(2) / old_part.1 + new_part.0.powi(2) / new_part.1);
    let (centre, margin) = (mean(&new) - mean(&old), t_factor(freedom) * variance.sqrt());
    [centre, centre - margin, centre + margin].map(|ratio| 100.0 * ratio.min(20.0).exp_m1())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_welchs() {
        // The logarithms have variances of 1, so the margin is 2.776 times the root of 2/3.
        let [old, new] = [[0.0, 1.0, 2.0], [1.0, 2.0, 3.0]].map(|logs| logs.map(f64::exp));
        let logs = change_percent(&old, &new).map(|percent| (percent / 100.0).ln_1p());
        assert!(
            logs.iter()
                .zip([1.0, -1.2666, 3.2666])
                .all(|(found, exact)| (found - exact).abs() < 1e-3),
            "{logs:?}"
        );
        assert_eq!(change_percent(&[5.0; 3], &[5.0; 3]), [0.0; 3]);
        assert!((geometric_mean(&[1.0, 4.0, 16.0]) - 4.0).abs() < 1e-9);
    }
}
