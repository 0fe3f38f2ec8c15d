package clusterspec

import (
	"encoding/json"
	"slices"
	"strings"
)

// installEvents lists, by the annotation that marks a hook, the events of an installation.
var installEvents = map[string][]string{
	"helm.sh/hook":            {"pre-install", "post-install", "crd-install"},
	"argocd.argoproj.io/hook": {"presync", "sync", "postsync"},
}

// IsSkippedHook reports whether an object is a hook for other events than an installation, such as a chart's
// uninstall Job or its test. Those are never applied.
func IsSkippedHook(object json.RawMessage) bool {
	var head struct {
		Metadata struct {
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
	}
	_ = json.Unmarshal(object, &head) // The API server reports a value that is not text. The others are still read.
	isHook := false
	for annotation, wanted := range installEvents {
		events, marked := head.Metadata.Annotations[annotation]
		isHook = isHook || marked
		for event := range strings.SplitSeq(events, ",") {
			if slices.Contains(wanted, strings.ToLower(strings.TrimSpace(event))) {
				return false
			}
		}
	}
	return isHook
}
