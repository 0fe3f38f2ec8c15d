package ignition

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"slices"
	"strings"

	compactjson "github.com/clarketm/json"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/validate"
	"github.com/dustin/go-humanize"
	"github.com/vincent-petithory/dataurl"

	"imgbuild/internal/text/problem"
)

// Merge lays child over parent by Ignition's rules, with one exception: new contents for
// a file do not inherit the compression, hash and headers of the old.
func Merge(parent, child types.Config) types.Config {
	replaced := map[string]bool{}
	for _, file := range child.Storage.Files {
		replaced[file.Path] = file.Contents.Source != nil
	}
	parent.Storage.Files = slices.Clone(parent.Storage.Files)
	for i, file := range parent.Storage.Files {
		if replaced[file.Path] {
			parent.Storage.Files[i].Contents = types.Resource{}
		}
	}
	merged := v3_5.Merge(parent, child)
	merged.Ignition.Version = types.MaxVersion.String()
	return merged
}

// Encode returns a merged config as JSON, unless its parts contradict each other.
func Encode(spec types.Config) ([]byte, error) {
	var problems problem.List
	for _, entry := range validate.ValidateWithContext(spec, nil).Entries {
		if !entry.Kind.IsFatal() {
			continue
		}
		subject := dotted(entry.Context.Path)
		for at, node := range nodes(spec) {
			if strings.HasPrefix(subject+".", dotted(at)+".") {
				subject = node.Path
			}
		}
		problems.Add(problem.Problem{Field: subject, Cause: "the configs conflict once merged (" + entry.Message + ")", Remedy: "change it in one of them"})
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	// Unlike encoding/json, this leaves empty structs out, as Butane does.
	return compactjson.Marshal(spec)
}

// Decode reads the config that an image holds. No bytes are an empty config. It makes none
// of Read's checks: another tool may have embedded the config.
func Decode(raw []byte) (types.Config, error) {
	if len(raw) == 0 {
		return types.Config{Ignition: types.Ignition{Version: types.MaxVersion.String()}}, nil
	}
	spec, _, err := v3_5.ParseCompatibleVersion(raw)
	if err != nil {
		return types.Config{}, problem.Errorf("the image's config is not Ignition spec 3.0 to 3.5 (%w)", err).WithRemedy("build the image again")
	}
	return spec, nil
}

// Inline returns a resource that holds data.
func Inline(data []byte) types.Resource {
	return types.Resource{Source: new("data:;base64," + base64.StdEncoding.EncodeToString(data))}
}

func isInline(resource types.Resource) bool {
	source := Value(resource.Source)
	return strings.EqualFold(source[:min(len(source), len("data:"))], "data:")
}

// Contents returns the data that a resource holds, unpacked.
func Contents(resource types.Resource) ([]byte, error) {
	url, err := dataurl.DecodeString(Value(resource.Source))
	if err != nil {
		return nil, problem.New("this is not a valid data URL", "write data:;base64, and the content in base64")
	}
	if Value(resource.Compression) != "gzip" {
		return url.Data, nil
	}
	var data []byte
	unpacker, err := gzip.NewReader(bytes.NewReader(url.Data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(unpacker, maxExpanded+1))
	}
	switch {
	case err != nil:
		return nil, problem.New("the content is not gzip, although compression says so", "remove compression, or compress the content")
	case len(data) > maxExpanded:
		return data, problem.New("the content unpacks to more than "+humanize.IBytes(maxExpanded), "let the node fetch it from a URL")
	}
	return data, nil
}

// EncodeForAny is Encode in the oldest spec from 3.2 on that says the same, for a system whose
// Ignition may be older than ours.
func EncodeForAny(spec types.Config) ([]byte, error) {
	newest, err := Encode(spec)
	for _, version := range []string{"3.2.0", "3.3.0", "3.4.0"} {
		spec.Ignition.Version = version
		older, _ := compactjson.Marshal(spec) // It has just worked.
		if _, report, olderErr := v3_5.ParseCompatibleVersion(older); err == nil && olderErr == nil && len(report.Entries) == 0 {
			return older, nil
		}
	}
	return newest, err
}
