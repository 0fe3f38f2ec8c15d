package main

import (
	"regexp"
	"strings"
	"time"
)

var (
	described = regexp.MustCompile(`^v?(\d+(?:\.\d+)+)(-.+?)??(-\d+-g[0-9a-f]+)?$`)
	separator = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// packageVersion returns what both dpkg and rpm accept, and put in the order of the commits.
func packageVersion(version string, date time.Time) string {
	dotted := func(text string) string { return strings.Trim(separator.ReplaceAllString(text, "."), ".") }
	match := described.FindStringSubmatch(version)
	if match == nil {
		return "0~" + date.Format("20060102150405") + "." + dotted(version)
	}
	version = match[1]
	if candidate := match[2]; candidate != "" {
		version += "~" + dotted(candidate)
	}
	if since := match[3]; since != "" {
		version += "+" + dotted(since)
	}
	return version
}
