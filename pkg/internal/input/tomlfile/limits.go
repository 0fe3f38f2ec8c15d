package tomlfile

import (
	"fmt"

	"github.com/pelletier/go-toml/v2/unstable"

	"imgbuild/internal/text/problem"
)

// Limits bound the library's time, which grows with Values times Keys.
type Limits struct {
	// Values counts every key and every value.
	Values int
	// Keys counts each full key once, however many entries of a list have it.
	Keys int
}

// fullKey is a name in a table, which is known by the number of its own key.
type fullKey struct {
	table int
	name  string
}

type counter struct {
	values int
	keys   map[fullKey]int
}

// check counts up to the first syntax error.
func (l Limits) check(text []byte) error {
	c := counter{keys: map[fullKey]int{}}
	var parser unstable.Parser
	parser.Reset(text)
	for table := 0; parser.NextExpression(); {
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			c.count(table, node)
		} else {
			c.values++
			table = c.follow(0, node)
		}
		switch {
		case c.values > l.Values:
			return tooLarge(l.Values, "keys and values")
		case len(c.keys) > l.Keys:
			return tooLarge(l.Keys, "different keys")
		}
	}
	return nil
}

func tooLarge(limit int, what string) error {
	return problem.New(fmt.Sprintf("the file is past the limit of %d %s", limit, what), "check that it is the file you meant")
}

func (c *counter) count(table int, node *unstable.Node) {
	if node.Kind == unstable.KeyValue {
		c.count(c.follow(table, node), node.Value())
		return
	}
	c.values++
	for children := node.Children(); children.Next(); {
		c.count(table, children.Node())
	}
}

// follow returns the number of a node's dotted key.
func (c *counter) follow(table int, node *unstable.Node) int {
	for parts := node.Key(); parts.Next(); c.values++ {
		key := fullKey{table, string(parts.Node().Data)}
		if c.keys[key] == 0 {
			c.keys[key] = len(c.keys) + 1
		}
		table = c.keys[key]
	}
	return table
}
