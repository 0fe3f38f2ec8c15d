package cli

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"imgbuild/internal/testutil/released"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/gather"
	"imgbuild/pkg/internal/lab"
	"imgbuild/pkg/internal/pool"
	"imgbuild/pkg/internal/upgrade"
	"imgbuild/pkg/internal/validate"
)

// flagLine matches the short name, the name, the argument and the default of a flag in a help text.
var flagLine = regexp.MustCompile(`(?m)^  (?:(-\w),|   ) (--[a-z-]+)( \S+)?  .*?(?: \(default ("[^"]*"|\[.*]|\d\w*)\))?$`)

type flagUsage struct {
	shortName, defaultValue string
	takesValue              bool
}

func flagsIn(help string) map[string]flagUsage {
	flags := map[string]flagUsage{}
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		flags[match[2]] = flagUsage{shortName: match[1], takesValue: match[3] != "", defaultValue: match[4]}
	}
	return flags
}

func TestReleasedCommandsKeepTheirFlagsAndDefaults(t *testing.T) {
	t.Setenv("IMGBUILD_CLUSTER", "")
	for line, recorded := range released.Transcript(t, "imgbuild-help.txt") {
		var help strings.Builder
		code := Run(t.Context(), strings.Fields(line)[1:], nil, &help, &help)
		command := strings.TrimSuffix(line, " --help")
		if code != exitDone || !strings.Contains(help.String(), "Usage:\n  "+command+" ") && !strings.Contains(help.String(), "Usage:\n  "+command+"\n") {
			t.Errorf("%s is gone:\n%s", command, &help)
			continue
		}
		before, now := flagsIn(recorded), flagsIn(help.String())
		if len(before) == 0 {
			t.Errorf("%s: no flag is recognised in the recorded help", command)
		}
		for name, want := range before {
			if got, found := now[name]; !found || got != want {
				t.Errorf("%s %s was %+v, and is %+v (found: %v)", command, name, want, got, found)
			}
		}
	}
}

// jsonResults has the type that each --json prints, under its name in the recording.
var jsonResults = map[string]reflect.Type{
	"build":                               reflect.TypeFor[buildResult](),
	"cache":                               reflect.TypeFor[cacheReport](),
	"cluster init":                        reflect.TypeFor[clusterInitResult](),
	"cluster apply":                       reflect.TypeFor[applyResult](),
	"cluster rotate-key":                  reflect.TypeFor[admin.Rotation](),
	"cluster snapshot":                    reflect.TypeFor[snapshotResult](),
	"cluster restore":                     reflect.TypeFor[admin.Restoration](),
	"cluster status":                      reflect.TypeFor[admin.Status](),
	"cluster token, stick write":          reflect.TypeFor[tokenResult](),
	"doctor":                              reflect.TypeFor[[]build.Finding](),
	"flash without a device":              reflect.TypeFor[removableResult](),
	"flash":                               reflect.TypeFor[flashResult](),
	"each command that changes one thing": reflect.TypeFor[admin.Outcome](),
	"nodes gather, lab gather":            reflect.TypeFor[gather.Result](),
	"inspect":                             reflect.TypeFor[inspection](),
	"inspect --diff":                      reflect.TypeFor[difference](),
	"lab status, up and scale":            reflect.TypeFor[lab.Status](),
	"lab list":                            reflect.TypeFor[labsResult](),
	"lab rehearse --list":                 reflect.TypeFor[scenariosResult](),
	"lab rehearse":                        reflect.TypeFor[rehearsalResult](),
	"lab vagrant prepare":                 reflect.TypeFor[lab.VagrantPlan](),
	"lab vagrant release":                 reflect.TypeFor[vagrantReleaseResult](),
	"lock":                                reflect.TypeFor[lock.Lock](),
	"nodes list, nodes approve":           reflect.TypeFor[machinesResult](),
	"personalize":                         reflect.TypeFor[build.Personalized](),
	"pool apply":                          reflect.TypeFor[poolApplyResult](),
	"pool status":                         reflect.TypeFor[pool.Status](),
	"pool destroy":                        reflect.TypeFor[poolDestroyResult](),
	"release list":                        reflect.TypeFor[releaseListResult](),
	"release create":                      reflect.TypeFor[releaseCreateResult](),
	"release keygen":                      reflect.TypeFor[keygenResult](),
	"stick read":                          reflect.TypeFor[stickReadResult](),
	"stick write --release":               reflect.TypeFor[releaseStickResult](),
	"upgrade plan":                        reflect.TypeFor[upgrade.Plan](),
	"upgrade status, apply and rollback":  reflect.TypeFor[upgrade.Status](),
	"validate":                            reflect.TypeFor[[]validate.Report](),
	"version":                             reflect.TypeFor[versionResult](),
}

func TestReleasedJSONKeepsItsKeysAndTypes(t *testing.T) {
	for command, recorded := range released.Transcript(t, "imgbuild-json.txt") {
		result, found := jsonResults[command]
		if !found {
			t.Errorf("jsonResults lacks %q", command)
			continue
		}
		now := jsonShape{}
		now.add(result, "", false)
		for line := range strings.Lines(recorded) {
			key, wasOptional := strings.CutSuffix(strings.TrimSpace(line), " optional")
			if optional, found := now[key]; !found {
				t.Errorf("%s --json no longer has %s", command, key)
			} else if optional && !wasOptional {
				t.Errorf("%s --json may now leave out %s", command, key)
			}
		}
	}
}

// jsonShape has "PATH TYPE" for each value in a document, and says whether that value may be left out.
type jsonShape map[string]bool

func (s jsonShape) add(t reflect.Type, path string, optional bool) {
	leaf := func(kind string) { s["."+strings.TrimPrefix(path, ".")+" "+kind] = optional }
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[[]lock.Lock](): // A lock has further ones, of its own shape.
		leaf("any")
	case kind == reflect.Pointer:
		s.add(t.Elem(), path, optional)
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		leaf("string")
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()), kind == reflect.Interface:
		leaf("any")
	case kind == reflect.String, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		leaf("string")
	case kind == reflect.Bool:
		leaf("boolean")
	case kind == reflect.Slice:
		s.add(t.Elem(), path+"[]", optional)
	case kind == reflect.Map:
		s.add(t.Elem(), path+"{}", optional)
	case kind == reflect.Struct:
		s.addFields(t, path, optional)
	default:
		leaf("number")
	}
}

func (s jsonShape) addFields(t reflect.Type, path string, optional bool) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && name == "":
			s.add(field.Type, path, optional)
		case field.IsExported() && name != "-":
			s.add(field.Type, path+"."+cmp.Or(name, field.Name), optional || strings.Contains(options, "omit"))
		}
	}
}
