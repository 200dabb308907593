//go:build system

package system

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A browser is headless Chromium at a tablet's size. An exception in its page, or a
// breach of the page's policy, fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T, url string) browser {
	t.Helper()
	must(t, install.Programs("chromium"))
	path, err := exec.LookPath("chromium")
	must(t, err)
	ctx, end := context.WithTimeout(context.Background(), 2*wait.Timeout)
	ctx, quit := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.StartTimeout(wait.Timeout), chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP *.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			} else if m.IsException() || m.Source == "security" {
				t.Errorf("the page: %s", m)
			}
		}
	})
	t.Cleanup(func() { closeTab(); quit(); end(); listening.Wait() })
	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(768, 1024), chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

// eval gives what a script returns or promises, as text.
func (b browser) eval(script string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("Promise.resolve("+script+").then(String)", chromedp.EvalAwaitPromise))
	must(b.t, err)
	return text
}

func (b browser) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func (b browser) visit(view string) {
	b.t.Helper()
	b.click("nav a[href='#" + view + "']")
	b.do(chromedp.WaitVisible(chromedp.CSS("[data-view=" + view + "]")))
}

// set gives a field a value, or chooses from a menu by its label.
func (b browser) set(id, value string) {
	b.t.Helper()
	b.eval(fmt.Sprintf(`((field, value) => {
		field.value = field.options ? [...field.options].find(o => o.text === value).value : value;
		for (const kind of ['input', 'change']) field.dispatchEvent(new Event(kind));
	})(document.getElementById(%q), %q)`, id, value))
}

// see waits until an element shows all the texts, with any run of white space as one space.
func (b browser) see(selector string, texts ...string) (shown string) {
	b.t.Helper()
	must(b.t, wait.Until(selector, func() error {
		shown = b.eval(fmt.Sprintf("(e => e?.checkVisibility() ? e.innerText : '')(document.querySelector(%q))", selector))
		shown = strings.Join(strings.Fields(shown), " ")
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("%q is not in %q", text, shown)
			}
		}
		return nil
	}))
	if b.eval("document.documentElement.scrollWidth > innerWidth") != "false" {
		b.t.Errorf("with %s the page is wider than a tablet", selector)
	}
	return shown
}
