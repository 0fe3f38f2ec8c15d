package validate

import (
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/manual"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/nodeconfig"
)

func TestExampleFilesInTheManualAreValid(t *testing.T) {
	kinds := map[string]bool{}
	for _, example := range manual.Read(t).Blocks {
		if !slices.Contains([]string{"toml", "yaml", "json", "csv"}, example.Language) {
			continue
		}
		dir := t.TempDir()
		path := writeIn(t, dir, cmp.Or(example.File, "example"), example.Text)
		for _, archive := range regexp.MustCompile(`-archive:([\w./-]+)`).FindAllStringSubmatch(example.Text, -1) {
			writeIn(t, dir, archive[1], "Only a build reads it.")
		}
		var err error
		switch {
		case example.File == "node.toml":
			_, err = joinfile.ParseProfile([]byte(example.Text))
		case example.File == "cluster.toml": // It is a part of one.
			err = checkSettingsPart(t, example.Text)
		case example.File == clusterdir.FlashedFile:
			err = readFlashed(t, example.Text)
		case example.Language == "json" && !strings.Contains(example.Text, `"ignition":`): // An output, or another program's input.
			err = json.Unmarshal([]byte(example.Text), new(json.RawMessage))
		default:
			report := File(path, Options{})
			kinds[report.Kind], err = true, report.Problems.Err()
			if report.Ignition == nil { // What only an ISO refuses is a notice.
				err = errors.Join(err, report.Notices.Err())
			}
		}
		if err != nil {
			t.Errorf("%s: %v", example.Place, err)
		}
	}
	for _, kind := range []string{"blueprint", "butane", "ignition", "cluster-settings", "inventory", "pool", "worker-pool", "manifest"} {
		if !kinds[kind] {
			t.Errorf("no example is read as a %s", kind)
		}
	}
}

func writeIn(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFlashed(t *testing.T, text string) error {
	dir := filepath.Join(t.TempDir(), "shop")
	settings, err := clusterdir.NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.0.2.10"})
	if err != nil {
		return err
	}
	directory, err := clusterdir.Init(dir, settings)
	if err != nil {
		return err
	}
	writeIn(t, dir, clusterdir.FlashedFile, text)
	rows, err := directory.Flashed()
	if err == nil && len(rows) == 0 {
		return errors.New("it has no row")
	}
	return err
}

func readDoc(t *testing.T, name string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(checkout, "docs", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestTheDocsNameEveryBlueprintKey(t *testing.T) {
	page := readDoc(t, "reference/blueprints.md") + readDoc(t, "guides/rpm.md")
	var walk func(reflect.Type)
	walk = func(table reflect.Type) {
		for table.Kind() == reflect.Pointer || table.Kind() == reflect.Slice {
			table = table.Elem()
		}
		if table.Kind() != reflect.Struct {
			return
		}
		for field := range table.Fields() {
			if key := field.Tag.Get("toml"); key != "" {
				if !regexp.MustCompile("`\\[*" + key + "[]` ]").MatchString(page) {
					t.Errorf("the key %s is not in the docs", key)
				}
				walk(field.Type)
			}
		}
	}
	walk(reflect.TypeFor[blueprint.Blueprint]())
}

func checkSettingsPart(t *testing.T, text string) error {
	dir := filepath.Join(t.TempDir(), "shop")
	settings, err := clusterdir.NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.168.1.10"})
	if err == nil {
		_, err = clusterdir.Init(dir, settings)
	}
	if err != nil {
		return err
	}
	writeIn(t, dir, "registry-ca.pem", fileio.Text(dir, "ca.crt"))
	writeIn(t, dir, "secrets/registry.txt", "user:password")
	writeIn(t, dir, "secrets/s3.txt", "key:secret")
	sshKey, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if err != nil {
		return err
	}
	writeIn(t, dir, "ops.pub", string(ssh.MarshalAuthorizedKey(sshKey)))
	return File(writeIn(t, dir, "cluster.toml", fileio.Text(dir, "cluster.toml")+"\n"+text), Options{}).Problems.Err()
}
