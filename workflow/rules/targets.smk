rule tables:
    input:
        [list_table_files(part) for part in study.parts],
    localrule: True


for part_name in TABLE_RULES:

    rule:
        name:
            part_name
        input:
            list_part_files(part_name),
            pipeline.expand_points(
                [
                    (
                        paths.report
                        if study.parts == [part_name]
                        else fill(paths.part_report, part=part_name)
                    )
                ]
            ),
        localrule: True


for domain_name in study.trained:

    rule:
        name:
            f"domain_{domain_name}"
        input:
            pipeline.expand_points(grid.list_domain_results(domain_name)),
        localrule: True
