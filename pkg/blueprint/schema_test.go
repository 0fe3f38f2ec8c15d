package blueprint

import (
	"bytes"
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/pelletier/go-toml/v2"
	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"imgbuild/blueprints"
	"imgbuild/internal/osimage/distro"
)

var update = flag.Bool("update", false, "write the schema")

// typeComments returns the comments on the package's types and fields, by TYPE and TYPE.FIELD.
func typeComments(t *testing.T, files ...string) map[string]string {
	comments := map[string]string{}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			types, ok := declaration.(*ast.GenDecl)
			if !ok || types.Tok != token.TYPE {
				continue
			}
			spec := types.Specs[0].(*ast.TypeSpec)
			comments[spec.Name.Name] = types.Doc.Text()
			if table, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range table.Fields.List {
					comments[spec.Name.Name+"."+field.Names[0].Name] = field.Doc.Text()
				}
			}
		}
	}
	return comments
}

// describe adds the comments to a type's schema, and takes out null, which TOML does not have.
func describe(schema *jsonschema.Schema, of reflect.Type, comments map[string]string, comment string) {
	if len(schema.Types) == 2 && schema.Types[0] == "null" {
		schema.Type, schema.Types = schema.Types[1], nil
	}
	if of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	if comment == "" {
		comment = comments[of.Name()]
	}
	schema.Description = strings.Join(strings.Fields(comment), " ")
	switch of.Kind() {
	case reflect.Slice:
		describe(schema.Items, of.Elem(), comments, "")
	case reflect.Struct:
		for field := range of.Fields() {
			if field.IsExported() {
				describe(schema.Properties[field.Tag.Get("toml")], field.Type, comments, comments[of.Name()+"."+field.Name])
			}
		}
	}
}

// allowEmpty adds an osbuild key, which passes if it asks for nothing.
func allowEmpty(table *jsonschema.Schema, field, remedy string) {
	for {
		key, rest, nested := strings.Cut(field, ".")
		if !nested {
			table.Properties[key] = &jsonschema.Schema{Description: "imgbuild does not apply this osbuild key: " + remedy + ".",
				Deprecated: true, AllOf: []*jsonschema.Schema{{Ref: "#/definitions/empty"}}}
			return
		}
		table, field = table.Properties[key], rest
		if table.Items != nil {
			table = table.Items
		}
	}
}

func generateSchema(t *testing.T) []byte {
	schema, err := jsonschema.For[Blueprint](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[Owner](): {Types: []string{"string", "integer"}},
		// An unquoted key with dots is a table in TOML.
		reflect.TypeFor[map[string]string](): {Type: "object",
			AdditionalProperties: &jsonschema.Schema{Types: []string{"string", "number", "boolean", "object"}}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	describe(schema, reflect.TypeFor[Blueprint](), typeComments(t, "blueprint.go", "repositories.go"), "")
	// Draft 7 is the newest that all TOML editors know.
	schema.Schema, schema.Title = "http://json-schema.org/draft-07/schema#", "imgbuild blueprint"
	schema.Definitions = map[string]*jsonschema.Schema{"empty": {AnyOf: []*jsonschema.Schema{
		{Type: "array", MaxItems: new(0)}, {Type: "string", MaxLength: new(0)}, {Const: new(any(false))},
		{Type: "object", AdditionalProperties: &jsonschema.Schema{Ref: "#/definitions/empty"}},
	}}}
	for field, remedy := range osbuildKeys {
		allowEmpty(schema, field, remedy)
	}
	schema.Properties["proxy"].Required, schema.Properties["install"].Required = []string{"url"}, []string{"to"}
	for _, name := range append(slices.Clone(distro.Names), "") { // composer-cli saves an empty one.
		schema.Properties["distro"].Enum = append(schema.Properties["distro"].Enum, name)
	}
	text, err := json.MarshalIndent(schema, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return append(text, '\n')
}

func TestSchemaIsCurrent(t *testing.T) {
	if text := generateSchema(t); *update {
		if err := os.WriteFile("../../blueprints/blueprint.schema.json", text, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != blueprints.Schema {
		t.Error("the types have changed: run 'go test ./pkg/blueprint -run TestSchemaIsCurrent -update'")
	}
}

func TestSchemaAgreesWithTheReader(t *testing.T) {
	compiler := validator.NewCompiler()
	document, err := validator.UnmarshalJSON(strings.NewReader(blueprints.Schema))
	if err == nil {
		err = compiler.AddResource("blueprint.schema.json", document)
	}
	if err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("blueprint.schema.json")
	validate := func(text string) error {
		var table any
		if err := toml.Unmarshal([]byte(text), &table); err != nil {
			t.Fatal(err)
		}
		asJSON, _ := json.Marshal(table)
		instance, _ := validator.UnmarshalJSON(bytes.NewReader(asJSON))
		return schema.Validate(instance)
	}
	err = fs.WalkDir(blueprints.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if text, _ := blueprints.Files.ReadFile(name); err == nil && !entry.IsDir() {
			if err := validate(string(text)); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for text, good := range map[string]bool{
		"modules = []\ngroups = []\ndistro = ''":                          true,
		"[customizations]\nfips = false\n[customizations.locale]":         true,
		"[node.labels]\napp.tier = 'web'\nfloor = 3":                      true,
		"[[customizations.files]]\npath = '/etc/a'\nuser = 7\ngroup='lp'": true,
		"[[modules]]\nname = 'jq'":                                        false,
		"[[pakages]]\nname = 'jq'":                                        false,
		"[[packages]]\nversion = '1'":                                     false,
		"packages = ['jq']":                                               false,
		"distro = 'arch'":                                                 false,
		"[install]\nwipe = true":                                          false,
		"[[customizations.files]]\npath = '/etc/a'\nmode = 644":           false,
	} {
		_, readErr := Parse("test.toml", []byte(text))
		if schemaErr := validate(text); (schemaErr == nil) != good || (readErr == nil) != good {
			t.Errorf("%s\nthe schema says: %v\nthe reader says: %v", text, schemaErr, readErr)
		}
	}
}
