package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// consent is the operator's word for something that cannot be undone.
type consent struct{ yes bool }

func (c *consent) add(command *cobra.Command) {
	command.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask")
}

// check fails early where nobody could answer.
func (c *consent) check(command *cobra.Command, risk string) error {
	if file, ok := command.InOrStdin().(*os.File); c.yes || ok && term.IsTerminal(int(file.Fd())) {
		return nil
	}
	return usageErrorf("%s\nGive --yes to go ahead.", risk)
}

// get is check and ask at once.
func (c *consent) get(command *cobra.Command, risk string) error {
	if err := c.check(command, risk); err != nil {
		return err
	}
	return c.ask(command, risk)
}

func (c *consent) ask(command *cobra.Command, risk string) error {
	if c.yes {
		return nil
	}
	fmt.Fprintf(command.ErrOrStderr(), "%s\nType yes to go ahead: ", risk)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n') // No answer is a no.
		answer <- line
	}()
	select {
	case <-command.Context().Done():
	case line := <-answer:
		if strings.EqualFold(strings.TrimSpace(line), "yes") {
			return nil
		}
	}
	return errors.New("nothing was changed")
}
