package applier

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"imgbuild/controller/internal/addons"
	"imgbuild/internal/api/clusterspec"
)

const addonOrigin = "add-on"

// step is one object to apply or to remove.
type step struct {
	object object
	// origin names where it comes from, for people.
	origin  string
	remove  bool
	failure error
}

// firstKinds are what other objects need to exist, in the order to apply them.
var firstKinds = []string{"Namespace", "CustomResourceDefinition", "PriorityClass", "ServiceAccount"}

// plan lists a round's work. An object of the user's takes the place of an add-on's of the
// same name.
func plan(spec clusterspec.Spec) (steps []step, problems []string) {
	planned := map[string]bool{}
	add := func(origin string, texts []json.RawMessage, remove bool) {
		for _, text := range texts {
			if clusterspec.IsSkippedHook(text) {
				continue // An earlier release stored these too.
			}
			if o, err := parse(text); err != nil {
				problems = append(problems, fmt.Sprintf("%s: %v", origin, err))
			} else if key := o.APIVersion + " " + o.String(); !planned[key] {
				planned[key] = true
				steps = append(steps, step{object: o, origin: origin, remove: remove})
			}
		}
	}
	for _, manifest := range spec.Manifests {
		add("manifests/"+manifest.File, manifest.Objects, false)
	}
	wanted, unwanted, err := addons.Objects(spec)
	if err != nil {
		problems = append(problems, fmt.Sprintf("%s: %v", addonOrigin, err))
	}
	add(addonOrigin, wanted, false)
	add(addonOrigin, unwanted, true)

	rank := func(s step) uint { return uint(slices.Index(firstKinds, s.object.Kind)) } // -1 becomes the last
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(rank(a), rank(b)) })
	return steps, problems
}
