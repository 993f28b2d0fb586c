/* What the example sketch uses of Arduino's core. */
unsigned long millis();
void delay(unsigned long milliseconds);
extern struct SerialPort {
    void begin(unsigned long baud);
    void print(const char *text);
    void println(unsigned long number);
} Serial;
