package ignition

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	butane "github.com/coreos/butane/config"
	"github.com/coreos/butane/config/common"
	fcos "github.com/coreos/butane/config/fcos/v1_6"
	"github.com/coreos/go-semver/semver"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"go.yaml.in/yaml/v3"

	"imgbuild/internal/text/problem"
)

const butaneHeader = "a Butane file starts with the lines 'variant: fcos' and 'version: 1.6.0'"

// butaneVersions are the versions of each variant, up to the last that gives spec 3.5 or less.
var butaneVersions = map[string][]string{
	"fcos":    {"1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "1.5.0", "1.6.0"},
	"flatcar": {"1.0.0", "1.1.0"},
	"r4e":     {"1.0.0", "1.1.0"},
	"fiot":    {"1.0.0"},
}

var ignitionVersions = []string{"3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0"}

// translateButane sets spec, and says whether it could.
func (c *Config) translateButane() bool {
	c.variant = text(c.root, "variant")
	versions, known := butaneVersions[c.variant]
	var newest string
	switch at := (location{"variant"}); {
	case known:
		newest = c.settleVersion(c.root, location{"version"}, versions)
	case c.variant == "":
		c.fail(at, "the file does not name its variant", butaneHeader)
	case c.variant == "openshift" || c.variant == "rhcos":
		c.fail(at, "the variant "+c.variant+" describes an OpenShift MachineConfig, which only OpenShift applies", butaneHeader)
	default:
		c.fail(at, fmt.Sprintf("%.100q is not a variant", c.variant), "use one of "+strings.Join(slices.Sorted(maps.Keys(butaneVersions)), ", "))
	}
	// The keys of every other version and variant are among these.
	c.checkShape(reflect.TypeFor[fcos.Config](), "yaml", newest)
	dir := c.filesDir
	if !c.resolveIncludes(dir) || !slices.Contains(versions, text(c.root, "version")) {
		return false
	}
	source, err := yaml.Marshal(c.root)
	if err != nil {
		c.report(nil, err)
		return false
	}
	raw, report, err := butane.TranslateBytes(source, common.TranslateBytesOptions{TranslateOptions: common.TranslateOptions{FilesDir: dir}})
	c.addReport(report, err, "use 'variant: fcos' with 'version: 1.6.0'")
	if err != nil {
		return false
	}
	// Butane has validated its output, and reported on it.
	c.spec, _, err = v3_5.ParseCompatibleVersion(raw)
	c.report(nil, err)
	return err == nil
}

// translateIgnition sets spec, and says whether it could.
func (c *Config) translateIgnition() bool {
	header := valueOf(c.root, "ignition")
	if strings.HasPrefix(text(header, "version"), "2.") {
		c.fail(location{"ignition", "version"}, "spec 2 is the format of Container Linux, which Ignition no longer reads",
			"rewrite the config in Butane or in spec 3")
		c.root = &yaml.Node{Kind: yaml.MappingNode}
		return false
	}
	newest := c.settleVersion(header, location{"ignition", "version"}, ignitionVersions)
	c.checkShape(reflect.TypeFor[types.Config](), "json", newest)
	if !slices.Contains(ignitionVersions, text(header, "version")) {
		return false
	}
	var raw bytes.Buffer
	writeJSON(&raw, c.root, strings.NewReplacer())
	spec, report, err := v3_5.ParseCompatibleVersion(raw.Bytes())
	c.addReport(report, err, "use version "+types.MaxVersion.String())
	c.spec = spec
	return err == nil
}

// settleVersion checks the version in header. It replaces one that is newer than all the
// known ones with the newest of them, which it then returns.
func (c *Config) settleVersion(header *yaml.Node, at location, known []string) string {
	c.version = text(header, "version")
	if slices.Contains(known, c.version) {
		return ""
	}
	newest := known[len(known)-1]
	if version, err := semver.NewVersion(c.version); err == nil && semver.New(newest).LessThan(*version) {
		c.note(at, fmt.Sprintf("version %s is newer than imgbuild knows; the file uses nothing new, and is read as %s", c.version, newest), "")
		valueOf(header, "version").Value = newest
		return newest
	}
	cause := fmt.Sprintf("%.100q is not a version of this format", c.version)
	if c.version == "" {
		cause = "the file does not name its version"
	}
	c.report(at, problem.New(cause, fmt.Sprintf("give all three numbers, from %s to %s", known[0], newest)))
	return ""
}

// approximate reads what it can of a tree that the library refused, so that the checks on
// the spec report in the same run. JSON's keys match in any letter case, so Butane's need
// only lose their underscores.
func approximate(root *yaml.Node) types.Config {
	var raw bytes.Buffer
	writeJSON(&raw, root, strings.NewReplacer("_", ""))
	var spec types.Config
	var skipped *json.UnmarshalTypeError
	if err := json.Unmarshal(raw.Bytes(), &spec); err != nil && !errors.As(err, &skipped) {
		return types.Config{}
	}
	// Without Butane, an inline config has no source, and would pass for a remote one.
	spec.Ignition.Config.Merge = nil
	return spec
}
