//! Lists every scenario and study, in named groups that `--scenarios` can select.

use crate::scenarios::{self, Scenario, data, realtime, stock, sweep};
use crate::studies::{
    Study, dev, hello_start, idle_sockets, jobs, object, overhead, stream, test_client,
};
use crate::tenancy;

pub struct Group {
    pub name: &'static str,
    pub scenarios: &'static [&'static Scenario],
    pub studies: &'static [Study],
}

pub const CORE: Group = Group {
    name: "core",
    scenarios: scenarios::CORE,
    studies: &[],
};

#[rustfmt::skip]
pub const ALL: &[Group] = &[
    CORE,
    Group { name: "realtime", scenarios: realtime::ALL, studies: &[idle_sockets::STUDY] },
    Group { name: "sweep",    scenarios: sweep::ALL,    studies: &[overhead::STUDY, stream::STUDY] },
    Group { name: "data",     scenarios: data::ALL,     studies: &[] },
    Group { name: "durable",  scenarios: &[],           studies: &[jobs::RATE_STUDY, jobs::BACKLOG_STUDY, object::STUDY] },
    Group { name: "stock",    scenarios: stock::ALL,    studies: &[] },
    Group { name: "tooling",  scenarios: &[],           studies: &[hello_start::STUDY, dev::STUDY, test_client::STUDY] },
    Group { name: "tenancy",  scenarios: &[],           studies: tenancy::THROUGHPUT },
    Group { name: "capacity", scenarios: &[],           studies: tenancy::CAPACITY },
];

impl Group {
    /// Returns the group's name, followed by the names of its scenarios and studies.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let scenarios = self.scenarios.iter().map(|scenario| scenario.name);
        let studies = self.studies.iter().map(|study| study.name);
        [self.name].into_iter().chain(scenarios).chain(studies)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::goals::RATIOS;

    #[test]
    fn group_scenario_and_study_names_are_unique() {
        let mut seen = HashSet::new();
        for name in ALL.iter().flat_map(Group::names) {
            assert!(seen.insert(name), "`{name}` is used twice");
        }
    }

    /// The report silently omits a ratio if its scenario does not measure both servers.
    #[test]
    fn both_sides_of_each_ratio_are_measured() {
        for ratio in RATIOS {
            for side in [ratio.product, ratio.peer] {
                let (name, title) = (ratio.scenario.name, side.title);
                assert!(
                    ratio.scenario.servers.contains(&side),
                    "`{name}` lacks {title}"
                );
            }
        }
    }
}
