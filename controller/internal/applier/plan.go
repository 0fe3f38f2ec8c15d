package applier

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"imgbuild/controller/internal/addons"
	"imgbuild/internal/api/clusterspec"
)

const (
	addonOrigin   = "add-on"
	removalOrigin = "removed from the directory"
)

// step is one object to apply or to remove.
type step struct {
	object object
	// origin names where it comes from, for people.
	origin string
	remove bool
	// namesakes, of a removal, are the objects to apply that have its group, kind and name.
	namesakes []object
	failure   error
}

// firstKinds are what other objects need to exist, in the order to apply them. An object gets a default class only
// when it is made, and policies come before the pods that they guard.
var firstKinds = []string{"Namespace", "CustomResourceDefinition", "PriorityClass", "ServiceAccount", "StorageClass", "IngressClass", "NetworkPolicy"}

// plan lists a round's work. An object of the user's takes the place of an add-on's of the
// same name.
func plan(spec clusterspec.Spec, around addons.Surroundings) (steps []step, problems []string) {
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
		add(manifest.Origin(), manifest.Objects, false)
	}
	wanted, unwanted, err := addons.Objects(spec, around)
	if err != nil {
		problems = append(problems, fmt.Sprintf("%s: %v", addonOrigin, err))
	}
	add(addonOrigin, wanted, false)
	add(addonOrigin, unwanted, true)

	rank := func(s step) uint { return uint(slices.Index(firstKinds, s.object.Kind)) } // -1 becomes the last
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(rank(a), rank(b)) })
	// These come last, so that a renamed workload starts before the old one stops.
	for _, name := range spec.Removals {
		o := object{APIVersion: name.APIVersion, Kind: name.Kind}
		o.Metadata.Namespace, o.Metadata.Name = name.Namespace, name.Name
		steps = append(steps, step{object: o, origin: removalOrigin, remove: true})
	}
	applied := map[string][]object{}
	for _, s := range steps {
		if !s.remove {
			applied[s.object.bareName()] = append(applied[s.object.bareName()], s.object)
		}
	}
	for i, s := range steps {
		steps[i].namesakes = applied[s.object.bareName()]
	}
	return steps, problems
}
